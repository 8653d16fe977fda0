"""An MCP server with one tool, on standard input and output."""

import json
import sys

TOOL = {"name": "feed", "description": "Feed the pets.", "inputSchema": {"type": "object", "properties": {}}}

for line in sys.stdin:
    if "id" in (call := json.loads(line)):
        greeting = {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}}
        results = {
            "initialize": greeting | {"serverInfo": {"name": "pets", "version": "1"}},
            "tools/list": {"tools": [TOOL]},
        }
        unknown = {"error": {"code": -32601, "message": "no such method"}}
        answer = {"result": results[call["method"]]} if call["method"] in results else unknown
        print(json.dumps({"jsonrpc": "2.0", "id": call["id"], **answer}), flush=True)
