"""Build an agent's prompt and put it into the agent's command line."""

import re
from collections.abc import Sequence
from itertools import pairwise, takewhile

from turnstop.supervisor.output import clip, plain, to_bytes
from turnstop.supervisor.verdicts import CheckResult

Words = tuple[str, ...]

ARGUMENT_BYTES = 128 * 1024 - 1  # Linux's limit on one argument
FEEDBACK_BYTES = 32 * 1024  # what a repair prompt adds to the task, at most
LEAST_FEEDBACK_BYTES = 2 * 1024

_LONGEST_BASE_URL = "http://127.0.0.1:65535"
_PLACEHOLDER = re.compile(r"\{(prompt|base_url)\}")
_REPAIR_INTRO = (
    "[turnstop] An earlier attempt at this task left the checks below failing. Its changes are still in place. "
    "Find the cause and fix it, without weakening the checks."
)
_SAME_FAILURE = (
    "[turnstop] The last two attempts ended in the same failure, so their approach does not work. "
    "Form a different hypothesis about the cause, and test it before you change anything else."
)
_LIMIT = "[turnstop] A limit cut the last attempt short: {}. Do what matters most first."
_SUMMARY = "[turnstop] Its own summary of what it did and what remains:\n"


def takes_prompt(words: Words) -> bool:
    return any("{prompt}" in word for word in words)


def is_headless(words: Words) -> bool:
    """Whether `-p {prompt}` asks for work with no person. Gemini CLI then still uses raw mode, to see Ctrl-C."""
    return ("-p", "{prompt}") in pairwise(words)


def reads_as_option(words: Words, task: str) -> bool:
    """Whether the agent may take the task for an option. A Markdown list or front matter starts with a dash."""
    return task.startswith("-") and "{prompt}" in takewhile(lambda word: word != "--", words)


def fill(words: Words, prompt: str, base_url: str) -> list[bytes]:
    """Replace the placeholders in one pass, so that a placeholder inside the prompt stays text."""
    values = {"prompt": prompt, "base_url": base_url}
    return [to_bytes(_PLACEHOLDER.sub(lambda match: values[match[1]], word)) for word in words]


def room_for_feedback(words: Words, task: str) -> int:
    """The bytes that may follow the task; below zero where the task alone does not fit in its argument."""
    filled = zip(words, fill(words, task, _LONGEST_BASE_URL), strict=True)
    rooms = [(ARGUMENT_BYTES - len(full)) // uses for word, full in filled if (uses := word.count("{prompt}"))]
    return min([FEEDBACK_BYTES, *rooms])


def repair_prompt(
    task: str, failures: Sequence[CheckResult], same_failure: bool, room: int, limit: str = "", summary: str = ""
) -> str:
    """`limit` is what stopped the last attempt, and `summary` is the final answer that it then gave."""
    paragraphs = [
        _REPAIR_INTRO,
        same_failure and _SAME_FAILURE,
        limit and _LIMIT.format(clip(plain(limit), 300)),
        limit and summary and _SUMMARY + clip(plain(summary.encode(errors="replace").decode()), room // 4),
    ]
    intro = ("\n\n" if task else "") + "\n\n".join(paragraph for paragraph in paragraphs if paragraph)
    room -= len(to_bytes(intro)) + 1
    headings = [_heading(failure) for failure in failures]
    outputs = _share([failure.output.text or "(none)" for failure in failures], room - len(to_bytes("".join(headings))))
    return task + intro + clip("".join(map(str.__add__, headings, outputs)), room) + "\n"


def _heading(failure: CheckResult) -> str:
    check = failure.check
    command = "" if check.command == check.name else f"Command: {clip(check.command.strip(), 500)}\n"
    return plain(f"\n\nThe check `{clip(check.name, 500)}` {clip(failure.failure or '', 500)}.\n{command}Output:\n")


def _share(texts: Sequence[str], room: int) -> list[str]:
    """Clip the texts to `room` bytes in all. Short ones stay whole, so that one long output hides no other."""
    clipped = list(texts)
    for done, index in enumerate(sorted(range(len(texts)), key=lambda index: len(texts[index]))):
        clipped[index] = clip(texts[index], room // (len(texts) - done))
        room -= len(to_bytes(clipped[index]))
    return clipped
