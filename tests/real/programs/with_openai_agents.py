import sys

from agents import Agent, Runner, function_tool
from shell_tool import shell

agent = Agent(name="worker", model="gpt-4o", tools=[function_tool(shell)])
print(Runner.run_sync(agent, sys.argv[1]).final_output)
