"""A LoopAgent. Each of its agents sees the other's replies as user text."""

import asyncio
import sys

from google.adk.agents import Agent, LoopAgent
from google.adk.runners import InMemoryRunner

writer = Agent(name="writer", model="gemini-2.5-flash", instruction="Write the report, or improve it.")
critic = Agent(name="critic", model="gemini-2.5-flash", instruction="Say what the report lacks.")
asyncio.run(InMemoryRunner(LoopAgent(name="refine", sub_agents=[writer, critic])).run_debug(sys.argv[1]))
