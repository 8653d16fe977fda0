"""Forward proxies. An agent must pass one by to reach turnstop, and the service must use it in the agent's place."""

from collections.abc import Iterable

from turnstop.laptop.clouds import Variables

SCHEMES = ("http", "https", "all")


def _spellings(word: str) -> tuple[str, str]:
    return f"{word.upper()}_PROXY", f"{word}_proxy"


VARIABLES = tuple(name for word in (*SCHEMES, "no") for name in _spellings(word))


def exemption(variables: Variables, host: str = "127.0.0.1", schemes: Iterable[str] = SCHEMES) -> dict[str, str]:
    """The variables to set, so that calls to this host go to no forward proxy. Programs differ in which one wins."""
    if not any(variables.get(name) for scheme in schemes for name in _spellings(scheme)):
        return {}
    lists = {name: hosts for name in _spellings("no") if (hosts := variables.get(name))} or {"NO_PROXY": ""}
    return {
        name: f"{hosts},{host}".lstrip(",")
        for name, hosts in lists.items()
        if not {"*", host} & set(hosts.replace(",", " ").split())
    }
