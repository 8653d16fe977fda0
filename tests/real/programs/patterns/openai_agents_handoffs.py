"""Two agents that hand the conversation to each other, each with its own instructions and tools."""

import sys

from agents import Agent, Runner

triage = Agent(name="triage", model="gpt-4o", instructions="Find who should take this.")
builds = Agent(name="builds", model="gpt-4o", instructions="You mend builds.", handoffs=[triage])
triage.handoffs.append(builds)
print(Runner.run_sync(triage, sys.argv[1]).final_output)
