"""Which headers cross the proxy, and which it adds."""

from collections.abc import Collection, Sequence

from multidict import CIMultiDict, CIMultiDictProxy

from turnstop.limits.budgets.usage import LimitUsage, tightest

_HOP_BY_HOP = frozenset(
    [
        "connection",
        "expect",
        "host",
        "keep-alive",
        "proxy-authenticate",
        "proxy-authorization",
        "proxy-connection",
        "te",
        "trailer",
        "transfer-encoding",
        "upgrade",
    ]
)
# A turn's bodies are read in the clear, and may be edited.
ENCODING = frozenset(("content-encoding", "content-length", "accept-encoding"))


def forwarded(headers: CIMultiDictProxy[str], without: Collection[str] = ()) -> CIMultiDict[str]:
    named = headers.get("connection", "").lower().replace(",", " ").split()
    kept: CIMultiDict[str] = CIMultiDict()
    spellings: dict[str, str] = {}  # aiohttp drops a repeated header that is spelt in another case
    for name, value in headers.items():
        lower = name.lower()
        if not (lower in _HOP_BY_HOP or lower in without or lower in named or lower.startswith("x-turnstop-")):
            kept.add(spellings.setdefault(lower, name), value if value.isascii() else _writable(value))
    return kept


def _writable(value: str) -> str:
    """aiohttp can only write UTF-8, so other bytes are taken for Latin-1, as HTTP once had it."""
    raw = value.encode(errors="surrogateescape")
    return value if raw.decode(errors="replace") == value else raw.decode("latin-1")


def id_headers(run: str, session: str) -> dict[str, str]:
    return {name: value for name, value in (("x-turnstop-run", run), ("x-turnstop-session", session)) if value}


def turn_headers(run: str, session: str, usages: Sequence[LimitUsage]) -> dict[str, str]:
    headers = id_headers(run, session)
    if turns := [usage.left - usage.reserved - 1 for usage in usages if usage.unit == "turns"]:
        headers["x-turnstop-turns-left"] = str(int(max(0, min(turns))))
    if tokens := tightest(usages, "tokens"):
        headers["x-turnstop-tokens-left"] = str(int(tokens.left))
    if cost := tightest(usages, "cost"):
        headers["x-turnstop-cost-usd-left"] = f"{cost.shown(cost.left // 1000 * 1000):.6f}".rstrip("0").rstrip(".")
    if time := tightest(usages, "time"):
        headers["x-turnstop-seconds-left"] = str(int(time.left))
    return headers
