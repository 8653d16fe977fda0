"""A writer and a critic share one list of messages, which the critic sees with the roles swapped."""

import sys

from langchain_openai import ChatOpenAI
from langgraph.graph import START, MessagesState, StateGraph

model = ChatOpenAI(model="gpt-4o")


def write(state):
    return {"messages": model.invoke([("system", "Write the report, or improve it."), *state["messages"]])}


def reflect(state):
    task, *rest = state["messages"]
    swapped = [("user" if message.type == "ai" else "assistant", message.content) for message in rest]
    return {"messages": [("user", model.invoke([("system", "Say what the report lacks."), task, *swapped]).content)]}


graph = StateGraph(MessagesState).add_sequence([write, reflect]).add_edge(START, "write").add_edge("reflect", "write")
graph.compile().invoke({"messages": [("user", sys.argv[1])]})
