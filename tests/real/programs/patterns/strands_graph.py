"""A graph with a cycle. Each of its agents keeps its own history, and gets the other's answer as a new prompt."""

import sys

from shell_tool import shell
from strands import Agent, tool
from strands.models.openai import OpenAIModel
from strands.multiagent import GraphBuilder

graph = GraphBuilder()
for name in ("coder", "reviewer"):
    model = OpenAIModel(model_id="gpt-4o")
    graph.add_node(Agent(model=model, system_prompt=f"You are the {name}.", tools=[tool(shell)]), name)
graph.add_edge("coder", "reviewer")
graph.add_edge("reviewer", "coder")
graph.set_entry_point("coder")
graph.build()(sys.argv[1])
