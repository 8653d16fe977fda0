"""Stands in for an agent's model calls: `turn [COUNT] [URL]` exits 1 at the first one that is not answered."""

import json
import os
import sys
import urllib.error
import urllib.request

count = int(sys.argv[1]) if sys.argv[1:] else 1
url = sys.argv[2] if sys.argv[2:] else os.environ["OPENAI_BASE_URL"] + "/chat/completions"
body = {"model": "gpt-4o", "max_tokens": 50, "messages": [{"role": "user", "content": "Hello"}]}
if ":generateContent" in url:
    body = {"contents": [{"role": "user", "parts": [{"text": "Hello"}]}]}
for number in range(count):
    # A new id each time, as an agent that wanted to leave its run would send.
    headers = {"content-type": "application/json", "x-turnstop-run": f"mine-{number}"}
    try:
        urllib.request.urlopen(urllib.request.Request(url, json.dumps(body).encode(), headers)).read()
    except urllib.error.HTTPError as error:
        with open("refusal", "wb") as file:
            file.write(error.read())
        sys.exit(f"HTTP {error.code}")
