"""Gives Codex a goal, as an editor would, and prints what it reports until the goal is no longer active."""

import json
import subprocess
import sys

codex = subprocess.Popen(["codex", "app-server"], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
messages = map(json.loads, codex.stdout)


def call(method, **params):
    print(json.dumps({"id": method, "method": method, "params": params}), file=codex.stdin, flush=True)
    return next(message for message in messages if message.get("id") == method)["result"]


call("initialize", clientInfo={"name": "editor", "version": "1.0"})
thread = call("thread/start")["thread"]["id"]
call("thread/goal/set", threadId=thread, objective=sys.argv[1])
status = "active"
for message in messages:
    match message:
        case {"method": "error", "params": {"error": error}}:
            print(error["message"], flush=True)
        case {"method": "thread/goal/updated", "params": {"goal": goal}}:
            status = goal["status"]
        case {"method": "turn/completed"} if status != "active":
            break
sys.exit(0 if status == "complete" else f"The goal is {status}.")
