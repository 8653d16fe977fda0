"""Two agents that transfer the user to each other. Each sees the other's calls as user text."""

import asyncio
import sys

from google.adk import Agent
from google.adk.runners import InMemoryRunner

builds = Agent(name="builds", model="gemini-2.5-flash", instruction="You mend builds.")
triage = Agent(name="triage", model="gemini-2.5-flash", instruction="Find who should take this.", sub_agents=[builds])
asyncio.run(InMemoryRunner(triage).run_debug(sys.argv[1]))
