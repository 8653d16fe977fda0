import sys

from shell_tool import shell
from smolagents import CodeAgent, OpenAIModel, ToolCallingAgent, tool

kind = CodeAgent if "--code" in sys.argv else ToolCallingAgent
print(kind(tools=[tool(shell)], model=OpenAIModel("gpt-4o")).run(sys.argv[1]))
