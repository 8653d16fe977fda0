"""A crew whose manager delegates to a coworker."""

import sys

from crewai import Agent, Crew, Process, Task
from crewai.tools import tool
from shell_tool import shell

agent = Agent(role="Engineer", goal="Find faults", backstory="You know the code.", llm="gpt-4o", tools=[tool(shell)])
task = Task(description=sys.argv[1], expected_output="A short report.")
print(Crew(agents=[agent], tasks=[task], process=Process.hierarchical, manager_llm="gpt-4o").kickoff())
