"""Two lone calls in a cycle: each prompt is made afresh, around the other's last reply."""

import sys
from typing import TypedDict

from langchain_openai import ChatOpenAI
from langgraph.graph import END, START, StateGraph

model = ChatOpenAI(model="gpt-4o")


class State(TypedDict):
    draft: str
    verdict: str


def write(state):
    advice = f"\nA reviewer said of your last try: {state['verdict']}" if state["verdict"] else ""
    return {"draft": model.invoke(f"Write a report on this: {sys.argv[1]}{advice}").content}


def judge(state):
    return {"verdict": model.invoke(f"Say ACCEPTED, or what this report lacks:\n\n{state['draft']}").content}


graph = StateGraph(State).add_sequence([write, judge]).add_edge(START, "write")
graph.add_conditional_edges("judge", lambda state: END if "ACCEPTED" in state["verdict"] else "write")
print(graph.compile().invoke({"draft": "", "verdict": ""})["draft"])
