import sys

from pydantic_ai import Agent
from shell_tool import shell

agent = Agent("openai-chat:gpt-4o", tools=[shell])
print(agent.run_sync(sys.argv[1]).output)
