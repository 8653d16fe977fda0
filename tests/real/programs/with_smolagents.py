import sys

from shell_tool import shell
from smolagents import CodeAgent, OpenAIModel, ToolCallingAgent, tool

kind = CodeAgent if "--code" in sys.argv else ToolCallingAgent
planning_interval = 3 if "--plan" in sys.argv else None
for task in sys.argv[1].splitlines():
    print(kind(tools=[tool(shell)], model=OpenAIModel("gpt-4o"), planning_interval=planning_interval).run(task))
