"""A writer and a judge share one list of items, to which the judge's structured feedback is added as a user's."""

import sys

from agents import Agent, Runner
from pydantic import BaseModel


class Verdict(BaseModel):
    feedback: str
    accepted: bool


writer = Agent(name="writer", model="gpt-4o", instructions="Write a report, and heed any feedback.")
judge = Agent(name="judge", model="gpt-4o", instructions="Judge the report.", output_type=Verdict)
items = [{"role": "user", "content": sys.argv[1]}]
while True:
    items = Runner.run_sync(writer, items).to_input_list()
    verdict = Runner.run_sync(judge, items).final_output
    if verdict.accepted:
        break
    items.append({"role": "user", "content": f"Feedback: {verdict.feedback}"})
