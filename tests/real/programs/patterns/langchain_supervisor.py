"""A supervisor whose only tool starts a fresh sub-agent."""

import sys

from langchain.agents import create_agent
from shell_tool import shell

worker = create_agent("openai:gpt-4o", tools=[shell], system_prompt="You inspect the machine.")


def delegate(request: str) -> str:
    """Have a worker look into something."""
    return worker.invoke({"messages": [("user", request)]})["messages"][-1].content


supervisor = create_agent("openai:gpt-4o", tools=[delegate], system_prompt="You direct a worker.")
print(supervisor.invoke({"messages": [("user", sys.argv[1])]})["messages"][-1].content)
