import asyncio
import sys

from google.adk import Agent
from google.adk.runners import InMemoryRunner
from shell_tool import shell

agent = Agent(name="worker", model="gemini-2.5-flash", instruction="Do as the user asks.", tools=[shell])
asyncio.run(InMemoryRunner(agent).run_debug(sys.argv[1]))
