"""All that turnstop knows about particular agent programs. A new client is one entry in CLIENTS."""

import re
from collections.abc import Iterable
from dataclasses import dataclass


@dataclass(frozen=True)
class Client:
    name: str
    program: bool = False  # people run it as it is, so its lone calls are its own titles, probes and routing
    user_agent: str | None = None  # how its User-Agent starts
    system_prompt: str | None = None  # how its system prompt starts, if nothing else tells it from others
    refusal_status: int | None = None  # the status that it does not retry, if the API's usual one will not do
    retried_numbers: tuple[str, ...] = ()  # it retries an error whose text holds one of these
    session_header: str | None = None
    thread_header: str | None = None  # where one session has several threads that a person prompts
    # A request with this header is a sub-agent's, and `agent_header` tells one sub-agent from another.
    sub_agent_header: str | None = None
    agent_header: str | None = None
    # Set where a sub-agent has a session id of its own and names its parent's here.
    parent_header: str | None = None
    # A header that holds a JSON object, the field that changes with each prompt, and the field that marks a compaction.
    metadata_header: str | None = None
    prompt_field: str | None = None
    compaction_field: tuple[str, str] | None = None
    automatic_field: tuple[str, str] | None = None  # its mark of a prompt that no person wrote
    helper_field: tuple[str, str] | None = None  # and of a call whose reply is no part of the work, such as a title
    helper_prompts: tuple[str, ...] = ()  # how a block of user text starts in such a call
    helper_instructions: tuple[str, ...] = ()  # or a phrase near the top of its system prompt
    # Prefixes of user text blocks that the program adds beside whatever a person typed.
    boilerplate: tuple[str, ...] = ()
    # Phrases near the top of user text that the program wrote by itself.
    notices: tuple[str, ...] = ()
    compactions: tuple[str, ...] = ()
    prompt_ends: tuple[str, ...] = ()  # how a text block starts that a new prompt follows
    # Patterns in tool results that change from call to call and mean nothing. Each starts with a literal, for speed.
    stamps: tuple[str, ...] = ()
    text_stamps: tuple[str, ...] = ()  # the same, in a user message that is the result of an action written as text
    # Tools that are called over and over while something else works, and tools whose call is a final answer.
    waiting_tools: tuple[str, ...] = ()
    finishing_tools: tuple[str, ...] = ()
    # How the names of tools start whose arguments reach another agent only after the call has been answered.
    handoff_tools: tuple[str, ...] = ()


# A request belongs to the first entry whose session header it has.
CLIENTS = (
    Client(
        "claude",
        program=True,
        user_agent="claude-cli/",
        session_header="x-claude-code-session-id",
        sub_agent_header="x-claude-code-agent-id",
        agent_header="x-claude-code-agent-id",
        helper_prompts=(
            "[SUGGESTION MODE:",
            "The user stepped away and is coming back.",
            "<system-reminder>This is a side question from the user.",
        ),
        helper_instructions=("You are naming a coding session",),
        boilerplate=("<system-reminder>",),
        notices=(
            "[SYSTEM NOTIFICATION",
            "<task-notification>",
            "This session is being continued from a previous",
            "Stop hook feedback:",
            "Your response was cut off because",
            "Your response above was cut off mid-stream",
            "Your tool call was malformed",
            "[Your previous response had no visible output",
            "Output token limit hit",
            "The user sent a new message while you were working",
        ),
        compactions=(
            "Your task is to create a detailed summary of the conversation",
            "Your task is to create a detailed summary of this conversation",
            "CRITICAL: Respond with TEXT ONLY",
        ),
        prompt_ends=("[Request interrupted by user", "<command-name>/compact</command-name>"),
        stamps=(
            r"<system-reminder>\s*<total_tokens>[^<]*</total_tokens>\s*</system-reminder>",
            r"<total_tokens>[^<]*</total_tokens>",
        ),
        waiting_tools=("TaskOutput", "BashOutput"),
    ),
    # Before Codex: with its `openai` provider, opencode sends Codex's session header as well.
    Client(
        "opencode",
        program=True,
        user_agent="opencode/",
        retried_numbers=("429", "500", "502", "503", "504", "524"),
        session_header="x-session-id",
        sub_agent_header="x-parent-session-id",
        agent_header="x-session-id",
        parent_header="x-parent-session-id",
        notices=(
            "Continue if you have next steps, or stop and ask",
            "Summarize the task tool output above",
            "Background task completed: ",
            "Background task failed: ",
        ),
        compactions=("Here is the conversation so far:\n\n<conversation>",),
    ),
    Client(
        "codex",
        program=True,
        user_agent="codex",
        refusal_status=400,
        session_header="session-id",
        thread_header="thread-id",
        sub_agent_header="x-openai-subagent",
        agent_header="thread-id",
        metadata_header="x-codex-turn-metadata",
        prompt_field="root_turn_id",
        compaction_field=("request_kind", "compaction"),
        automatic_field=("turn_trigger", "goal"),
        helper_field=("thread_source", "thread_title"),
        boilerplate=("<environment_context>", "# AGENTS.md instructions", "<turn_aborted>"),
        notices=("<subagent_notification>", "Another language model started to solve this problem"),
        compactions=("You are performing a CONTEXT CHECKPOINT COMPACTION",),
        stamps=(
            r"Chunk ID: \w+",
            r"Wall time:? [0-9.]+ seconds",
            r'"chunk_id": ?"\w+"',
            r'"wall_time_seconds": ?[0-9.e-]+',
        ),
        waiting_tools=("write_stdin", "wait", "wait_agent", "sleep"),
        handoff_tools=("spawn",),
    ),
    Client(
        "gemini",
        program=True,
        user_agent="GeminiCLI",
        boilerplate=("<session_context>", "<hook_context>"),
        notices=(
            "System: Potential loop detected",
            "[System: You previously",
            "[System: You successfully executed a tool",
            "You have one final chance to complete the task",
        ),
        compactions=(
            "First, reason in your scratchpad. Then, generate the",
            "Critically evaluate the <state_snapshot>",
        ),
        stamps=(r"PGID: \d+", r"Background PIDs: [\d, ]+"),
        waiting_tools=("read_background_output", "list_background_processes"),
        finishing_tools=("complete_task",),
    ),
    # With the user's own key it sends none of these headers, and the User-Agent of an SDK.
    Client(
        "copilot",
        program=True,
        user_agent="copilot/",
        system_prompt="You are the GitHub Copilot CLI",
        session_header="x-client-session-id",
        sub_agent_header="x-parent-agent-id",
        agent_header="x-agent-task-id",
        notices=("<system_notification>",),
        stamps=(r"<shellId: \d+ ",),
        waiting_tools=("read_bash", "read_agent"),
    ),
    Client("mini-swe-agent", system_prompt="You are a helpful assistant that can interact ", refusal_status=403),
    Client("pydantic-ai", user_agent="pydantic-ai/", finishing_tools=("final_result",)),
    Client(
        "smolagents",
        notices=("Now let's retry: take care not to repeat", "Now proceed and carry out this plan."),
        text_stamps=(r"Call id: call_\d+",),
        finishing_tools=("final_answer",),
    ),
    Client("strands", handoff_tools=("handoff",)),
    Client("langgraph", handoff_tools=("transfer_to",)),
)


def _all(groups: Iterable[tuple[str, ...]]) -> tuple[str, ...]:
    return tuple(item for group in groups for item in group)


# Every client's text patterns apply to every request, since a gateway may have dropped the headers.
BOILERPLATE = _all(client.boilerplate for client in CLIENTS)
NOTICES = _all(client.notices for client in CLIENTS)
COMPACTIONS = _all(client.compactions for client in CLIENTS)
HELPER_PROMPTS = _all(client.helper_prompts for client in CLIENTS)
HELPER_INSTRUCTIONS = _all(client.helper_instructions for client in CLIENTS)
PROMPT_ENDS = _all(client.prompt_ends for client in CLIENTS)
HANDOFF_TOOLS = _all(client.handoff_tools for client in CLIENTS)
PROGRAMS = frozenset(client.name for client in CLIENTS if client.program)
STAMPS = tuple(map(re.compile, _all(client.stamps for client in CLIENTS)))
TEXT_STAMPS = tuple(map(re.compile, _all(client.text_stamps for client in CLIENTS)))
WAITING_TOOLS = _all(client.waiting_tools for client in CLIENTS)
FINISHING_TOOLS = _all(client.finishing_tools for client in CLIENTS)
BY_NAME = {client.name: client for client in CLIENTS}
BY_SYSTEM_PROMPT = tuple(client for client in CLIENTS if client.system_prompt)
