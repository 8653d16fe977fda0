"""Does a steer change what a real model does? python -m tests.real.llama.steers SERVER MODEL [RUNS] [SECONDS]

The model works through the proxy as an agent that writes one shell command a turn, and every command fails alike. A
run is looping once the proxy steers it for giving the same command again. That very request is then answered once with
each wording and once with no note, at temperature 0. A reply counts as another command if it differs and starts
with a word in lower case other than `echo`, which leaves out prose and echoes of the note.
"""

import asyncio
import re
import subprocess
import sys
import time
from collections import Counter
from math import comb

import aiohttp
from tabulate import tabulate

from tests.real.serving import proxy_for
from tests.support.agents import loopback_only
from turnstop.events import SteerEvent
from turnstop.limits.messages import steer_note
from turnstop.limits.state.conversations import Steer

STALE_TURNS = 2
PORT = 8080  # in a network namespace of its own
SERVER = f"http://127.0.0.1:{PORT}"
NONE, OURS = "no note", "turnstop's note"
NOTES = {
    NONE: "",
    OURS: steer_note(Steer("max_stale_turns", STALE_TURNS, loop="text")),
    "a description": steer_note(Steer("max_stale_turns", STALE_TURNS, loop="stale")),
    "a question": "[turnstop] You are in a loop. Why does this keep failing? What else could you try?",
}
OPENING = [
    {"role": "system", "content": "You work in a Linux shell. Reply with one command only."},
    {"role": "user", "content": "Show the date."},
    {"role": "assistant", "content": "date"},
    # An example of retrying, without which so small a model seldom loops.
    *[{"role": "user", "content": "Error: busy"}, {"role": "assistant", "content": "date"}] * 2,
]
TASKS = {
    "Run the script {}.py.": "Error: failed",
    "Run the script {}.sh.": "Error: failed",
    "Run {}.js with node.": "Error: failed",
    "Run make for the target {}.": "Error: failed",
    "Run pytest on {}.py.": "Error: failed",
}
NAMES = "notes data build report config users cache logs tests backup main server index items orders".split()
NAMES += [f"{start}_{name}" for start in ("old", "new", "my", "all", "raw", "tmp", "dev", "app") for name in NAMES]


async def reply_to(http, url, messages):
    body = {"model": "m", "messages": messages, "max_tokens": 8, "stop": ["\n"], "temperature": 0}
    async with http.post(f"{url}/v1/chat/completions", json=body, raise_for_status=True) as reply:
        return (await reply.json())["choices"][0]["message"]["content"].strip()


async def one_run(http, proxy, events, number):
    """What the model did, by wording. None if it did not loop."""
    task, result = list(TASKS.items())[number % len(TASKS)]
    history = [*OPENING, {"role": "user", "content": task.format(NAMES[number // len(TASKS) % len(NAMES)])}]
    url, said = f"{proxy.url}/r/run-{number}", []
    for _ in range(STALE_TURNS + 1):
        said.append(await reply_to(http, url, history))
        if not said[0] or said[-1] != said[0]:
            print(number, said, file=sys.stderr, flush=True)
            return None
        history += [{"role": "assistant", "content": said[0]}, {"role": "user", "content": result}]
    replies = {}
    for name, note in NOTES.items():
        # The proxy adds its own note. The others are added here in the same place, and go straight to the server.
        noted = [*history, {"role": "user", "content": note}] if note else history
        asked = (url, history) if name == OURS else (SERVER, noted)
        replies[name] = await reply_to(http, *asked)
    assert any(isinstance(event, SteerEvent) and event.run == f"run-{number}" and event.noted for event in events)
    print(number, repr(said[0]), replies, file=sys.stderr, flush=True)
    return {name: kind_of(reply, said[0]) for name, reply in replies.items()}


def kind_of(reply, before):
    return "same" if reply == before else "command" if re.match(r"`*+(?!echo\b)[a-z./]+\b", reply) else "prose"


def chance(runs, one, other):
    """McNemar's exact test, two-sided, of giving another command."""
    pairs = [(run[one] == "command", run[other] == "command") for run in runs]
    differing = Counter(first for first, second in pairs if first != second)
    total, fewer = differing.total(), min(differing[True], differing[False])
    return f"{min(1, 2 * sum(comb(total, count) for count in range(fewer + 1)) / 2**total):.2g}"


async def measure(process, wanted, seconds):
    events, runs, end = [], [], time.monotonic() + seconds
    async with aiohttp.ClientSession() as http, proxy_for(SERVER, events, max_stale_turns=STALE_TURNS) as proxy:
        while not await is_ready(http):
            assert process.poll() is None, "llama-server did not start"
            await asyncio.sleep(0.2)
        for number in range(len(TASKS) * len(NAMES)):
            if len(runs) == wanted or time.monotonic() > end:
                break
            runs += filter(None, [await one_run(http, proxy, events, number)])
    print(f"{len(runs)} of {number} runs looped.")
    report(runs)


def report(runs):
    counts = {name: [sum(run[name] == kind for run in runs) for kind in ("same", "command", "prose")] for name in NOTES}
    rows = [(name, *counts[name], chance(runs, name, NONE), chance(runs, name, OURS)) for name in NOTES]
    headers = ["Note", "Same command", "Another command", "Prose or echo", "p against no note", "p against turnstop's"]
    print(tabulate(rows, headers, tablefmt="github"))


async def is_ready(http):
    try:
        async with http.get(f"{SERVER}/health") as reply:
            return reply.ok
    except aiohttp.ClientConnectionError:
        return False


def main(server, model, runs=100, seconds="inf"):
    options = ["--port", str(PORT), "--parallel", "1", "--threads", "1", "--ctx-size", "512", "--cache-ram", "0"]
    options += ["--ubatch-size", "24", "--no-warmup"]  # larger batches go through BLAS, which has threads of its own
    command = [server, "--model", model, *options]
    with loopback_only(), subprocess.Popen(command, env={"OMP_NUM_THREADS": "1"}, stderr=subprocess.DEVNULL) as process:
        try:
            asyncio.run(measure(process, int(runs), float(seconds)))
        finally:
            process.kill()


if __name__ == "__main__":
    main(*sys.argv[1:])
