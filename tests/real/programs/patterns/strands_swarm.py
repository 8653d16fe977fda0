"""A swarm. An agent starts afresh at each handoff, from the task and the last agent's message."""

import sys

from strands import Agent
from strands.models.openai import OpenAIModel
from strands.multiagent import Swarm

model = OpenAIModel(model_id="gpt-4o")
agents = [Agent(name=name, model=model, system_prompt=f"You are the {name}.") for name in ("coder", "reviewer")]
result = Swarm(agents)(sys.argv[1])
sys.exit(0 if result.status.value == "completed" else f"The swarm {result.status.value}.")
