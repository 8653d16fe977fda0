// The tool runner of Anthropic's SDK on one conversation, with a prompt for each line.
const { execSync } = require("node:child_process");
const { Anthropic } = require("@anthropic-ai/sdk");
const { betaTool } = require("@anthropic-ai/sdk/helpers/beta/json-schema");

const [prompts, ...flags] = process.argv.slice(2);
const client = new Anthropic();
const shell = betaTool({
  name: "shell",
  description: "Run a shell command.",
  inputSchema: { type: "object", properties: { command: { type: "string" } } },
  run: ({ command }) => execSync(command, { encoding: "utf8" }),
});

(async () => {
  let messages = [];
  for (const prompt of prompts.split("\n")) {
    const runner = client.beta.messages.toolRunner({
      model: "claude-sonnet-4-5",
      max_tokens: 1000,
      tools: [shell],
      stream: flags.includes("--stream"),
      messages: [...messages, { role: "user", content: prompt }],
    });
    console.log((await runner.runUntilDone()).content[0].text);
    messages = runner.params.messages;
  }
})();
