import sys

from anthropic import Anthropic, beta_tool
from shell_tool import shell

runner = Anthropic().beta.messages.tool_runner(
    model="claude-sonnet-4-6",
    max_tokens=1024,
    tools=[beta_tool(shell)],
    messages=[{"role": "user", "content": sys.argv[1]}],
    stream="--stream" in sys.argv,
)
print(runner.until_done().content[0].text)
