"""Parsers for counts, durations and other values, shared by flags, variables, files and the control API."""

import ipaddress
import math
import re
from collections.abc import Callable, Mapping
from decimal import Decimal
from typing import NamedTuple, TypeVar
from urllib.parse import urlsplit

from standardwebhooks.webhooks import EmptyWebhookSecretError, Webhook

T = TypeVar("T")

MAX_COUNT = 2**64 - 1
_LEAST_PRICE = 0.001  # below that of any million tokens, and above that of any one token
_SHORTEST_PERIOD = 0.001
MASK = "***"  # shown in place of a secret
ID_RULE = "an id is 1 to 128 of A-Za-z0-9._- and starts with a letter or digit"
ID = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{0,127}")

_NUMBER = r"(?:[0-9]{1,30}(?:_[0-9]{1,9}){0,9}(?:\.[0-9]{0,30})?|\.[0-9]{1,30})(?:e[+-]?[0-9]{1,3})?"
_COUNT_UNITS = {"": 1, "k": 10**3, "m": 10**6, "g": 10**9}
_BYTE_UNITS = _COUNT_UNITS | {"b": 1, "kb": 10**3, "mb": 10**6, "gb": 10**9, "kib": 2**10, "mib": 2**20, "gib": 2**30}
_TIME_UNITS: dict[str, int | Decimal] = {"d": 86400, "h": 3600, "m": 60, "s": 1, "ms": Decimal("0.001")}
_TIME_PART = re.compile(rf"({_NUMBER}) *(ms|[dhms]) *")
_MAY_MEAN_MONTHS = re.compile(r"[^hHsS]*M[^sS]*")
_PLACEHOLDER = re.compile(r"\$(?:\{.*\}|\(\w+\)|[A-Z_]+)")
_MEANT_AS_SERVER = re.compile(r"://|^\s*(?:redis|valkey)s?:|^[^/]*:[0-9]+(?:/[0-9]*)?\s*$", re.IGNORECASE)
_STORE_URL = re.compile(r"(?:redis|valkey)s?://[^/?]+(?:/[0-9]*)?(?:\?.*)?")
_DEFAULT_PORTS = {"http": ":80", "https": ":443"}
_SECS_AND_NANOS = re.compile(r'\{\s*(?:"?(?:secs|nanos)"?\s*:\s*[0-9]+\s*,?\s*){1,2}\}')


class ListenAddress(NamedTuple):
    host: str
    port: int

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"

    @property
    def is_loopback(self) -> bool:
        return is_loopback(self.host)


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost" or host.endswith(".localhost")


def _word(value: object) -> str:
    return str(value).strip().lower()


def or_off(read: Callable[[object], T]) -> Callable[[object], T | None]:
    """Let `off`, `false` and `null` lift a limit. They are never read as 0, and an empty flag is a mistake."""
    return lambda value: None if _word(value) in ("off", "false", "null", "none") else read(value)


def optional(read: Callable[[object], T]) -> Callable[[object], T | None]:
    return lambda value: or_off(read)(value) if _word(value) else None


def never_empty(read: Callable[[object], T]) -> Callable[[object], T | None]:
    """For what sets up a guard. An empty one is most often a variable that was not set, or text taken for a comment."""

    def read_unless_empty(value: object) -> T | None:
        if not _word(value):
            raise ValueError("it is empty. Give it a value, in quotes if that starts with `#`; or leave it out")
        return or_off(read)(value)

    return read_unless_empty


def choice(*words: str) -> Callable[[object], str]:
    def read(value: object) -> str:
        if _word(value) not in words:
            raise ValueError(f"expected {' or '.join(words)}")
        return _word(value)

    return read


def or_masked(read: Callable[[object], str]) -> Callable[[object], str]:
    """Let what `turnstop config` prints be read again."""
    return lambda value: MASK if value == MASK else read(value)


def _scaled(value: object, units: Mapping[str, int | Decimal], examples: str) -> Decimal:
    match = re.fullmatch(rf"({_NUMBER}) *([a-z%]*)", _word(value))
    if not match or match[2] not in units:
        raise ValueError(f"expected {examples}")
    return Decimal(match[1]) * units[match[2]]


def _whole(number: Decimal) -> int:
    if number > MAX_COUNT or number != int(number):
        raise ValueError(f"expected a whole number up to {MAX_COUNT}")
    return int(number)


def _real(number: Decimal) -> float:
    if number > 10**19:
        raise ValueError("expected a number up to 1e19; `off` lifts a limit")
    return float(number)


def count(value: object) -> int:
    return _whole(_scaled(value, _COUNT_UNITS, "a count such as 50, 1_000_000, 500k or 1M"))


def size(value: object) -> int:
    return _whole(_scaled(value, _BYTE_UNITS, "a size such as 1000000, 500k or 64MiB"))


def dollars(value: object) -> float:
    return _real(_scaled(_word(value).removeprefix("$"), {"": 1, "k": 1000}, "US dollars, such as 5 or 0.25"))


def token_price(value: object) -> float:
    if 0 < (price := dollars(value)) < _LEAST_PRICE:
        raise ValueError("this looks like the price of one token; give US dollars per million tokens, such as 3")
    return price


def share(value: object) -> float:
    number = _scaled(value, {"": 1, "%": Decimal("0.01")}, "a share such as 0.8 or 80%")
    if not 0 < number <= 1:
        raise ValueError("expected a share above 0 and up to 1, such as 0.8 or 80%")
    return float(number)


def duration(value: object) -> float:
    """Parse a duration into seconds."""
    if isinstance(value, str) and _SECS_AND_NANOS.fullmatch(value.strip()):
        value = dict(re.findall(r"(secs|nanos)\D+(\d+)", value))
    if isinstance(value, dict) and value and value.keys() <= {"secs", "nanos"}:
        return count(value.get("secs", 0)) + count(value.get("nanos", 0)) / 1e9
    word = _word(value)
    if word and not _TIME_PART.sub("", word):
        if _MAY_MEAN_MONTHS.fullmatch(str(value)):
            raise ValueError("a capital M could mean months or minutes; write minutes as 10m, and a month as 30d")
        return _real(Decimal(sum(Decimal(number) * _TIME_UNITS[unit] for number, unit in _TIME_PART.findall(word))))
    return _real(_scaled(word, {"": 1}, "a duration such as 90, 0.5, 90s, 10m or 1h30m"))


def above_zero(seconds: float | None) -> float | None:
    if seconds is not None and seconds < _SHORTEST_PERIOD:
        raise ValueError("expected a duration above 0, of 1ms or more")
    return seconds


def window(value: object) -> float | str:
    if (word := _word(value)) in ("day", "week", "month"):
        return word
    try:
        seconds = duration(value)
    except ValueError as error:
        raise ValueError(f"{error}; or day, week or month") from None
    return above_zero(seconds) or 0


def error_status(value: object) -> int:
    if not re.fullmatch("[45][0-9][0-9]", _word(value)):
        raise ValueError("expected an HTTP status from 400 to 599")
    return int(_word(value))


def show_duration(seconds: float) -> str:
    """The short form that `duration` reads back, to the millisecond."""
    rest, parts = round(seconds, 3), []
    for unit in "dhm":
        whole, rest = divmod(rest, float(_TIME_UNITS[unit]))
        if whole:
            parts.append(f"{math.floor(whole)}{unit}")
    if rest or not parts:
        parts.append(f"{round(rest, 3):g}s")
    return "".join(parts)


def names(value: object) -> object:
    if isinstance(value, list | tuple):
        return value
    listed = optional(str)(value) or ""
    return [name.strip() for name in listed.split(",") if name.strip()]


def globs(value: object) -> object:
    if not (listed := names(value)):
        raise ValueError("expected at least one name or glob, or off for no restriction")
    return listed


def address(value: object) -> ListenAddress:
    match = re.fullmatch(r"(?:(\[[0-9a-f:.]+\]|[a-z0-9._-]*):)?([0-9]{1,5})", _word(value))
    if not match or int(match[2]) > 65535:
        raise ValueError("expected HOST:PORT, such as 127.0.0.1:8787")
    host = "127.0.0.1" if match[1] is None else match[1].strip("[]") or "0.0.0.0"
    return ListenAddress(host, int(match[2]))


def url(value: object) -> str:
    """A base URL, to which paths are added."""
    return exact_url(value).rstrip("/")


def exact_url(value: object) -> str:
    text = str(value).strip()
    try:
        parts = urlsplit(text)
        valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        valid = False
    if not valid or not re.fullmatch(r"[!-~]+", text) or parts.fragment or parts.username is not None:
        raise ValueError("expected an http:// or https:// URL, with no user name or password")
    return text


def page_url(value: object) -> str:
    if "?" in (text := url(value)) or "#" in text:
        raise ValueError("expected the page's address with no `?` or `#`, such as https://turnstop.example.com")
    return text


def origin(text: str) -> str:
    """As a browser writes it: in lower case, with no slash at the end and no default port."""
    found = re.fullmatch(r"([a-z][a-z0-9+.-]*)://([^/?#@\s]*)/?", word := _word(text))
    if not found and word not in ("null", "*"):
        raise ValueError("expected origins with a scheme and no path, such as https://app.example.com")
    return f"{found[1]}://{found[2].removesuffix(_DEFAULT_PORTS.get(found[1], ''))}" if found else word


def origins(listed: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(map(origin, listed))


def store(value: object) -> str:
    """Validate a store location. A mistyped URL must not become a file, which replicas would not share."""
    if not isinstance(value, str) or (_MEANT_AS_SERVER.search(value) and not _STORE_URL.fullmatch(value.strip())):
        raise ValueError("expected memory, a file path, or a URL such as redis://HOST:6379/0")
    return value.strip()


def identifier(value: object) -> str:
    if not ID.fullmatch(text := str(value).strip()):
        raise ValueError(ID_RULE)
    return text


def team_name(value: object) -> str:
    if not ID.fullmatch(text := str(value)) or not all(text.split(".")):
        raise ValueError(f"expected TEAM or TEAM.KIND as a name; {ID_RULE}")
    return text


def webhook_secret(value: object) -> str:
    secret = token(value)
    try:
        Webhook(secret)
    except (ValueError, EmptyWebhookSecretError):
        raise ValueError("expected whsec_ and a key in base64, such as `openssl rand -base64 32` prints") from None
    return secret


def token(value: object) -> str:
    if not isinstance(value, str | int) or not re.fullmatch(r"[!-~]+", text := str(value).strip()):
        raise ValueError("expected printable ASCII with no spaces")
    return text


def own_token(value: object) -> str:
    """One that turnstop asks of its callers, so it must not be a text that anyone would try."""
    if _PLACEHOLDER.fullmatch(text := token(value)):
        raise ValueError("this is the name of a variable, which turnstop does not expand; give the token itself")
    return text


def without_secrets(location: str) -> str:
    """A URL or path with its password and query masked, since both may be secrets."""
    if "://" not in location:
        return location
    return re.sub(r"\?.*", "?***", re.sub(r"://.*@", "://***@", location))
