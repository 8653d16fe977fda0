const { execSync } = require("node:child_process");
const { openai } = require("@ai-sdk/openai");
const { ToolLoopAgent } = require("ai");

const shell = openai.tools.shell({
  execute: async ({ action }) => ({
    output: action.commands.map((command) => ({
      stdout: execSync(command, { encoding: "utf8" }),
      stderr: "",
      outcome: { type: "exit", exitCode: 0 },
    })),
  }),
});
const agent = new ToolLoopAgent({ model: openai("gpt-5.5"), tools: { shell } });
agent.generate({ prompt: process.argv[2] }).then((result) => console.log(result.text));
