"""A lone call plans in JSON, a fresh agent takes the first step, and the planner reads its report."""

import sys
from typing import TypedDict

from langchain.agents import create_agent
from langchain_openai import ChatOpenAI
from langgraph.graph import END, START, StateGraph
from pydantic import BaseModel
from shell_tool import shell


class Plan(BaseModel):
    steps: list[str]


class State(TypedDict):
    steps: list[str]
    report: str


planner = ChatOpenAI(model="gpt-4o").with_structured_output(Plan)
worker = create_agent("openai:gpt-4o", tools=[shell])


def plan(state):
    return {"steps": planner.invoke(f"Plan what is left of this: {sys.argv[1]}\nSo far: {state['report']}").steps}


def execute(state):
    return {"report": worker.invoke({"messages": [("user", f"Do this: {state['steps'][0]}")]})["messages"][-1].content}


graph = StateGraph(State).add_node(plan).add_node(execute).add_edge(START, "plan").add_edge("execute", "plan")
graph.add_conditional_edges("plan", lambda state: "execute" if state["steps"] else END)
print(graph.compile().invoke({"report": "nothing"})["report"])
