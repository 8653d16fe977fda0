"""The judge answers in JSON, and the writer is given one field of it."""

import sys
from typing import TypedDict

from langchain_openai import ChatOpenAI
from langgraph.graph import END, START, StateGraph
from pydantic import BaseModel

model = ChatOpenAI(model="gpt-4o")


class Verdict(BaseModel):
    feedback: str
    accepted: bool


class State(TypedDict):
    draft: str
    verdict: Verdict


def write(state):
    return {"draft": model.invoke(f"Write a report on this: {sys.argv[1]} {state['verdict'].feedback}").content}


def judge(state):
    return {"verdict": model.with_structured_output(Verdict).invoke(f"Judge this report: {state['draft']}")}


graph = StateGraph(State).add_sequence([write, judge]).add_edge(START, "write")
graph.add_conditional_edges("judge", lambda state: END if state["verdict"].accepted else "write")
print(graph.compile().invoke({"verdict": Verdict(feedback="", accepted=False)})["draft"])
