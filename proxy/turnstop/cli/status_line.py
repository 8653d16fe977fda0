"""`turnstop status --line`. It speaks HTTP over a bare socket, since `http.client` would double its start-up."""

import json
import os
import re
import signal
import socket
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

_PATIENCE_SECONDS = 0.5
_LOCAL_URL = re.compile(r"http://(localhost|127\.0\.0\.1|\[::1]):([0-9]+)((?:/[!-~]*)?)")
_ANY_ADDRESS = {"": "127.0.0.1", "0.0.0.0": "127.0.0.1", "::": "::1"}
_MOST_BYTES = 1 << 20
_ADVICE = "run `turnstop status`"


def status_line(given: Mapping[str, str], config: Path | None) -> str:
    """Never fails, and never takes long: Claude Code would show nothing at all."""

    def give_up(*_: object) -> None:
        raise TimeoutError

    signal.signal(signal.SIGALRM, give_up)
    signal.setitimer(signal.ITIMER_REAL, _PATIENCE_SECONDS)
    try:
        claude = _from_claude()
        session = re.sub(r"[^!-~]", "", str(claude.get("session_id") or ""))[:200]
        view = _ask_as_the_agent(session) or _ask_the_admin_listener(session, given, config)
        line = _describe(view, subscribed=bool(claude.get("rate_limits")))
    except ConnectionRefusedError:
        line = f"the proxy is down; {_ADVICE}"
    except TimeoutError:
        line = f"the proxy does not answer; {_ADVICE}"
    except Exception:
        line = f"the proxy cannot be asked; {_ADVICE}"
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
    return "turnstop: " + "".join(char for char in line if char.isprintable())


def _from_claude() -> dict[str, Any]:
    try:
        content = None if sys.stdin.isatty() else json.loads(sys.stdin.buffer.read(_MOST_BYTES))
    except ValueError:
        content = None
    return content if isinstance(content, dict) else {}


def _ask_as_the_agent(session: str) -> dict[str, Any] | None:
    """Claude Code hands on its base URL, which finds even the private proxy of `exec`."""
    if not (url := _LOCAL_URL.fullmatch(os.environ.get("ANTHROPIC_BASE_URL", ""))):
        return None
    return _get(url[1], int(url[2]), f"{url[3].rstrip('/')}/turnstop/status", session, "")


def _ask_the_admin_listener(session: str, given: Mapping[str, str], config: Path | None) -> dict[str, Any]:
    from turnstop.settings import places

    file = config or places.settings_file()
    if "admin_" in (text := file.read_text("utf-8-sig") if file.exists() else "") and len(given) < 2:
        from ruamel.yaml import YAML

        given = {**YAML(typ="safe", pure=True).load(text), **given}
    host, _, port = str(given.get("admin_listen") or "9787").rpartition(":")
    token_file = places.admin_token_file()
    token = given.get("admin_token") or (token_file.read_text("utf-8-sig").strip() if token_file.exists() else "")
    if not (view := _get(host, int(port), "/status", session, f"Authorization: Bearer {token}\r\n")):
        raise ValueError
    return view


def _get(host: str, port: int, path: str, session: str, headers: str) -> dict[str, Any] | None:
    address = _ANY_ADDRESS.get(host.strip("[]"), host.strip("[]"))
    with socket.socket(socket.AF_INET6 if ":" in address else socket.AF_INET) as connection:
        connection.connect((address, port))
        named = f"[{address}]" if ":" in address else address
        head = f"GET {path} HTTP/1.0\r\nHost: {named}:{port}\r\nx-claude-code-session-id: {session}\r\n{headers}\r\n"
        connection.sendall(head.encode())
        answer, _, body = connection.makefile("rb").read(_MOST_BYTES).partition(b"\r\n\r\n")
    view = json.loads(body) if answer[8:13] == b" 200 " and body.startswith(b"{") else {}
    return view if "held" in view else None  # anything else is another program's answer


def dollars(amount: float) -> str:
    return f"${amount:,.2f}" if not 0 < amount < 0.01 else f"${amount:.4f}"


def today(view: Mapping[str, Any], subscribed: bool = False) -> str:
    day = view["today"]
    limit = "" if day["allowed_usd"] is None else f" of {dollars(day['allowed_usd'])}"
    return dollars(day["cost_usd"]) + limit + " at list price" * bool(subscribed or view["plans"])


def _describe(view: Mapping[str, Any], subscribed: bool) -> str:
    """What needs a person comes first, since a narrow terminal cuts the line's end."""
    parts, run = [], view["run"]
    if held := view["held"]:
        parts.append(f"{held['state'].upper()} by {held['reason']}. {held['remedy']}")
    if run:
        used, limits = run["used"], run["limits"]
        parts.append(f"{used['max_turns']}" + f"/{limits['max_turns']}" * (limits["max_turns"] is not None) + " turns")
        cost = "no price" if run["cost_usd"] is None else dollars(used["max_cost_usd"])
        parts.append(cost + ("" if limits["max_cost_usd"] is None else f" of {dollars(limits['max_cost_usd'])}"))
    else:
        parts.append("no turn yet")
    if view["today"]:
        parts.append(f"today {today(view, subscribed)}")
    return " | ".join(parts + ["observing only"] * (view["mode"] == "observe"))
