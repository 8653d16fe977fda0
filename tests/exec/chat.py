"""Stands in for an agent with tools: `chat PROMPT...` works on each prompt until a reply has no call."""

import json
import os
import sys
import urllib.request

url = os.environ["OPENAI_BASE_URL"] + "/chat/completions"
messages = []
for prompt in sys.argv[1:]:
    messages.append({"role": "user", "content": prompt})
    while messages[-1]["role"] != "assistant":
        body = {"model": "gpt-4o", "messages": messages, "tools": [{"type": "function", "function": {"name": "ls"}}]}
        request = urllib.request.Request(url, json.dumps(body).encode(), {"content-type": "application/json"})
        messages.append(reply := json.load(urllib.request.urlopen(request))["choices"][0]["message"])
        messages += [
            {"role": "tool", "tool_call_id": call["id"], "content": "ok"} for call in reply.get("tool_calls", ())
        ]
