// OpenAI's SDK on one conversation, with a prompt for each line. Chat uses its tool runner, and Responses its stored history.
const { execSync } = require("node:child_process");
const { OpenAI } = require("openai");

const [prompts, ...flags] = process.argv.slice(2);
const stream = flags.includes("--stream");
const client = new OpenAI();
const model = "gpt-4o";
const parameters = { type: "object", properties: { command: { type: "string" } } };
const shell = (input) => execSync(JSON.parse(input).command, { encoding: "utf8" });

let messages = [];
async function chat(prompt) {
  const tools = [{ type: "function", function: { name: "shell", parameters, function: shell } }];
  const request = { model, tools, stream, messages: [...messages, { role: "user", content: prompt }] };
  const runner = client.chat.completions.runTools(request, { maxChatCompletions: 100 });
  const answer = await runner.finalContent();
  messages = runner.messages;
  return answer;
}

let previous;
async function respond(input) {
  const request = { model, input, tools: [{ type: "function", name: "shell", parameters }], previous_response_id: previous };
  const reply = await (stream ? client.responses.stream(request).finalResponse() : client.responses.create(request));
  previous = reply.id;
  const calls = reply.output.filter((item) => item.type === "function_call");
  const results = calls.map((call) => ({ type: "function_call_output", call_id: call.call_id, output: shell(call.arguments) }));
  return results.length ? respond(results) : reply.output.at(-1).content[0].text;
}

(async () => {
  for (const prompt of prompts.split("\n")) console.log(await (flags.includes("--responses") ? respond : chat)(prompt));
})();
