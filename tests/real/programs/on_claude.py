"""`on_claude.py PROMPT FRAMEWORK`: that framework's agent on a Claude model, with its defaults."""

import sys

from shell_tool import shell

MODEL = "claude-sonnet-4-6"

if sys.argv[2] == "pydantic-ai":
    from pydantic_ai import Agent

    print(Agent(f"anthropic:{MODEL}", tools=[shell]).run_sync(sys.argv[1]).output)
else:
    from strands import Agent, tool
    from strands.models.anthropic import AnthropicModel

    Agent(model=AnthropicModel(model_id=MODEL, max_tokens=1024), tools=[tool(shell)])(sys.argv[1])
