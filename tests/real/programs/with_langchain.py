import sys

from langchain.agents import create_agent
from shell_tool import shell

agent = create_agent("openai:gpt-4o", tools=[shell])
print(agent.invoke({"messages": [("user", sys.argv[1])]})["messages"][-1].content)
