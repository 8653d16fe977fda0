"""One assistant that is given several tasks in turn. It sends each tool's result back with no tools on offer."""

import asyncio
import sys

from autogen_agentchat.agents import AssistantAgent
from autogen_ext.models.openai import OpenAIChatCompletionClient
from shell_tool import shell


async def main():
    model = OpenAIChatCompletionClient(model="gpt-4o")
    agent = AssistantAgent("engineer", model, tools=[shell], reflect_on_tool_use=True, max_tool_iterations=iterations)
    for task in sys.argv[1].splitlines():
        print((await agent.run(task=task)).messages[-1].content)


iterations = 100 if "--persist" in sys.argv else 1
asyncio.run(main())
