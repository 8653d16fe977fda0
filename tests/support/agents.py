"""Real agent programs, run where they can reach nothing but this test's own servers. `make agents` installs them.

    with loopback_only():  # first: only sockets opened inside can be reached from inside
        async with Provider() as provider, Proxy(...) as proxy:
            agent = AGENTS["claude"]
            provider.script = lambda seen: Say(calls=[agent.shell("echo hi >> ran")])
            result = await run(agent.launch(tmp_path, "Say hi", proxy.url))

`launch` gives a command line, a whole environment (fresh HOME, dummy key) and an empty working folder. With no base
URL it points the program nowhere, for a wrapper that does so itself:

    launch = AGENTS["claude"].launch(tmp_path, "{prompt}")
    await run(replace(launch, argv=[turnstop, "exec", "--upstream", provider.url, "--", *launch.argv]))
"""

import asyncio
import ctypes
import fcntl
import json
import os
import shutil
import signal
import socket
import struct
import tempfile
import time
from collections.abc import Callable
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from tests.support.needs import ROOT, need

TOOLS = ROOT / ".tools" / "agents"
NPM_BIN = TOOLS / "node_modules" / ".bin"
PYTHON, PYTHON_OPENAI_2 = TOOLS / "python" / "agents", TOOLS / "python" / "agents.openai2"
PROGRAMS = ROOT / "tests" / "real" / "programs"
KEY = "dummy-key"
CLONE_NEWNET, SIOCSIFFLAGS, IFF_UP = 0x40000000, 0x8914, 1


@contextmanager
def loopback_only():
    """Move this thread, and so the sockets and processes that it creates, into a new network namespace."""
    need(os.path.exists("/proc/thread-self/ns/net"), "Linux network namespaces")
    libc = ctypes.CDLL(None)
    with open("/proc/thread-self/ns/net") as outside:
        need(libc.unshare(CLONE_NEWNET) == 0, "the right to make a network namespace (root)")
        try:
            with socket.socket() as control:
                fcntl.ioctl(control, SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", IFF_UP))
            yield
        finally:
            assert libc.setns(outside.fileno(), CLONE_NEWNET) == 0


def assert_isolated():
    assert os.readlink("/proc/thread-self/ns/net") != _HOST_NETWORK, "call this inside loopback_only()"


@dataclass(frozen=True)
class Launch:
    argv: list
    env: dict
    cwd: Path


@dataclass(frozen=True)
class Result:
    status: int
    output: str  # Standard output and error together.
    ended: float  # By time.monotonic().


async def run(launch, timeout=120):
    """Run to the end with no input, then end whatever is left of its process group."""
    assert_isolated()
    with tempfile.TemporaryFile("w+", errors="replace") as output:
        streams = {"stdin": asyncio.subprocess.DEVNULL, "stdout": output, "stderr": output}
        process = await asyncio.create_subprocess_exec(
            *launch.argv, env=launch.env, cwd=launch.cwd, start_new_session=True, **streams
        )
        try:
            with suppress(TimeoutError):
                await asyncio.wait_for(process.wait(), timeout)
            status = process.returncode
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            await process.wait()
        output.seek(0)
        assert status is not None, f"still running after {timeout} s:\n{output.read()}"
        return Result(status, output.read(), time.monotonic())


@dataclass(frozen=True)
class Agent:
    api: str
    shell: Callable  # A shell command -> the (name, arguments) that make this agent run it.
    configure: Callable  # (home, prompt, base URL or None) -> (argv, environment)

    def launch(self, folder, prompt, base_url=None):
        installed = TOOLS / ".npm", PYTHON / ".installed", PYTHON_OPENAI_2 / ".installed"
        need(all(mark.exists() for mark in installed), "the agent programs (make agents)")
        home, work = folder / "home", folder / "work"
        home.mkdir(exist_ok=True)
        work.mkdir(exist_ok=True)
        argv, env = self.configure(home, prompt, base_url)
        path = f"{NPM_BIN}:{Path(shutil.which('node')).parent}:/usr/bin:/bin"
        env = {"HOME": str(home), "PATH": path} | {name: value for name, value in env.items() if value}
        return Launch(list(map(str, argv)), env, work)


def _write_json(path, value):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(value))


def _claude(home, prompt, base_url):
    argv = ["claude", "-p", prompt, "--permission-mode", "acceptEdits", "--allowedTools", "Bash"]
    quiet = {"DISABLE_TELEMETRY": "1", "DISABLE_AUTOUPDATER": "1"}
    return argv, {"ANTHROPIC_BASE_URL": base_url, "ANTHROPIC_API_KEY": KEY} | quiet


def _claude_on_bedrock(home, prompt, base_url):
    argv, env = _claude(home, prompt, None)
    env |= {"CLAUDE_CODE_USE_BEDROCK": "1", "ANTHROPIC_BEDROCK_BASE_URL": base_url, "ANTHROPIC_API_KEY": None}
    return argv, env | {"AWS_BEARER_TOKEN_BEDROCK": KEY, "AWS_REGION": "eu-west-1", "AWS_EC2_METADATA_DISABLED": "true"}


def _codex(home, prompt, base_url):
    address = ["-c", f"openai_base_url={base_url}/v1"] if base_url else []
    # With this model its tools are plain function calls, which the mock provider can make.
    options = ["--skip-git-repo-check", "-s", "workspace-write", "-m", "gpt-5-codex"]
    return ["codex", "exec", *address, *options, prompt], {"CODEX_API_KEY": KEY}


def _gemini(home, prompt, base_url):
    settings = {"security": {"auth": {"selectedType": "gemini-api-key"}}, "privacy": {"usageStatisticsEnabled": False}}
    _write_json(home / ".gemini" / "settings.json", settings)
    env = {"GOOGLE_GEMINI_BASE_URL": base_url, "GEMINI_API_KEY": KEY, "GEMINI_CLI_TRUST_WORKSPACE": "true"}
    return ["gemini", "--yolo", "-p", prompt], env


def _opencode(home, prompt, base_url):
    address = {"baseURL": f"{base_url}/v1"} if base_url else {}
    _write_json(home / ".config" / "opencode" / "opencode.json", {"provider": {"openai": {"options": address}}})
    env = {"OPENAI_API_KEY": KEY, "OPENCODE_DISABLE_MODELS_FETCH": "1"}
    return ["opencode", "run", "-m", "openai/gpt-4o", prompt], env


def _codex_with_goal(home, prompt, base_url):
    (home / ".codex").mkdir(exist_ok=True)
    (home / ".codex" / "config.toml").write_text(f'openai_base_url = "{base_url}/v1"\nmodel = "gpt-5-codex"\n')
    _write_json(home / ".codex" / "auth.json", {"OPENAI_API_KEY": KEY})
    return [PYTHON / "bin" / "python", PROGRAMS / "codex_goal.py", prompt], {}


def _mini(home, prompt, base_url):
    argv = [PYTHON_OPENAI_2 / "bin" / "mini", "-y", "--exit-immediately", "-m", "openai/gpt-4o", "-t", prompt]
    env = {"MSWEA_CONFIGURED": "true", "LITELLM_LOCAL_MODEL_COST_MAP": "True", "COLUMNS": "1000"}
    env["MSWEA_COST_TRACKING"] = "ignore_errors"  # Its price list would have to be downloaded.
    return argv, _sdk_variables(base_url) | env


def _sdk_variables(base_url):
    return {
        "OPENAI_BASE_URL": base_url and f"{base_url}/v1",
        "ANTHROPIC_BASE_URL": base_url,
        "GOOGLE_GEMINI_BASE_URL": base_url,
    } | dict.fromkeys(["OPENAI_API_KEY", "ANTHROPIC_API_KEY", "GEMINI_API_KEY"], KEY)


def framework(api, program, *flags, python=PYTHON):
    """A file of tests/real/programs, which takes its prompt as its first argument."""

    def configure(home, prompt, base_url):
        env = {"PYTHONPATH": str(PROGRAMS), "NODE_PATH": str(NPM_BIN.parent), "COLUMNS": "1000"}
        # Or they spend seconds trying to upload traces.
        env |= {"OPENAI_AGENTS_DISABLE_TRACING": "1", "CREWAI_DISABLE_TELEMETRY": "true"}
        interpreter = python / "bin" / "python" if program.endswith(".py") else "node"
        return [interpreter, PROGRAMS / program, prompt, *flags], _sdk_variables(base_url) | env

    return Agent(api, lambda command: ("shell", {"command": command}), configure)


_HOST_NETWORK = os.path.realpath("/proc/self/ns/net").rpartition("/")[2]

AGENTS = {
    "claude": Agent("messages", lambda command: ("Bash", {"command": command}), _claude),
    "claude-bedrock": Agent("invoke", lambda command: ("Bash", {"command": command}), _claude_on_bedrock),
    "codex": Agent("responses", lambda command: ("exec_command", {"cmd": command}), _codex),
    "gemini": Agent("gemini", lambda command: ("run_shell_command", {"command": command}), _gemini),
    "opencode": Agent("responses", lambda command: ("bash", {"command": command, "description": "Run"}), _opencode),
    "openai-agents": framework("responses", "with_openai_agents.py"),
    "pydantic-ai": framework("chat", "with_pydantic_ai.py"),
    "langchain": framework("chat", "with_langchain.py"),
    "tool-runner": framework("messages", "with_tool_runner.py"),
    "tool-runner-streamed": framework("messages", "with_tool_runner.py", "--stream"),
    "smolagents": framework("chat", "with_smolagents.py"),
    "smolagents-code": framework("chat", "with_smolagents.py", "--code"),
    "crewai": framework("chat", "with_crewai.py", python=PYTHON_OPENAI_2),
    "adk": framework("gemini", "with_adk.py"),
    "strands": framework("chat", "with_strands.py"),
    "vercel": framework("responses", "with_vercel.cjs"),
    "mini": Agent("chat", lambda command: ("bash", {"command": command}), _mini),
    "codex-goal": Agent("responses", lambda command: ("exec_command", {"cmd": command}), _codex_with_goal),
}
