"""A CodeAgent whose code calls a managed agent. The task is a string inside that code."""

import sys

from shell_tool import shell
from smolagents import CodeAgent, OpenAIModel, ToolCallingAgent, tool

model = OpenAIModel("gpt-4o")
worker = ToolCallingAgent(tools=[tool(shell)], model=model, name="worker", description="Inspects the machine.")
print(CodeAgent(tools=[], model=model, managed_agents=[worker]).run(sys.argv[1]))
