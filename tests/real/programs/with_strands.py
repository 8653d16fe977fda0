import sys

from shell_tool import shell
from strands import Agent, tool
from strands.models.openai import OpenAIModel

Agent(model=OpenAIModel(model_id="gpt-4o"), tools=[tool(shell)])(sys.argv[1])
