"""An agent whose tool runs another agent, with a prompt of its own around the argument."""

import sys

from pydantic_ai import Agent
from shell_tool import shell

worker = Agent("openai-chat:gpt-4o", tools=[shell])


async def delegate(request: str) -> str:
    """Have a worker look into something."""
    return (await worker.run(f"Please look into this, and be brief: {request!r}")).output


print(Agent("openai-chat:gpt-4o", tools=[delegate]).run_sync(sys.argv[1]).output)
