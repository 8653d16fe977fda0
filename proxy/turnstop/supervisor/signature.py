"""A failure's signature: the failing checks' names and output, without what differs each time they run."""

import hashlib
import re
from collections.abc import Iterable

from turnstop.supervisor.output import KEPT_BYTES, to_bytes
from turnstop.supervisor.verdicts import CheckResult

_NUMBER = r"[0-9]{1,20}(?:[.,][0-9]{1,20}){0,3}(?:e-[0-9]+)?"
_UNIT = r"(?:(?:nano|micro|milli)?seconds?|[nuµμm]?secs?|[nuµμm]?s|min(?:ute)?s?|h(?:ou)?rs?|[mh])"
_REST_OF_PATH = r"[^\s'\"`:,;()<>\[\]]*"
_NOISE = (
    # Temporary paths, and the names that mktemp and similar tools make elsewhere.
    rf"(?:/private)?(?:/var/folders|/var/tmp|/dev/shm|/tmp|/_?temp)/{_REST_OF_PATH}",
    r"\btmp[._-]?\w{6,}",
    # Timings: times of day, clock readings, durations with a unit, and numbers that a word marks as one.
    r"(?:[0-9]{4}[-/][0-9]{2}[-/][0-9]{2}[T ]|(?<![\w.:]))[0-9]{1,2}:[0-9]{2}:[0-9]{2}(?:[.,][0-9]+)?",
    r"(?<![\w.:])[0-9]{1,2}:[0-9]{2}(?![\w:])(?:\.[0-9]+)?",
    rf"(?<![\w.])(?:{_NUMBER} ?{_UNIT} ?){{1,4}}(?![a-z0-9])",
    rf"\b(?:took|elapsed|duration|time(?:stamp)?)(?:_[a-z]+)?[\"':=\s]{{1,8}}{_NUMBER}(?: ?{_UNIT}\b)?",
    # Addresses: in memory, as the JVM prints them, on the network, and of processes.
    r"\b0x[0-9a-f]{3,}\b",
    r"(?<=\w)@[0-9a-f]{6,16}\b",
    r"(?:\b[0-9]{1,3}(?:\.[0-9]{1,3}){3}|\blocalhost|\[[0-9a-f]{0,4}:[0-9a-f:]{1,40}\])(?:(?::|', )[0-9]{1,5})?",
    r"\b(?:pid|port)[:= ]{1,2}[0-9]+",
)
# Rules and columns are padded to fit what was taken out, and some runners print `(3 ms)` only now and then.
_PADDING = re.compile(r"(?:\s|\( {1,4}\)|[=_-]{3,})+")
_STABLE_CHARACTERS = KEPT_BYTES // 8


def signature(failures: Iterable[CheckResult], temporary_folder: str) -> str:
    folder = re.escape(temporary_folder.rstrip("/") or "/tmp")
    noise = re.compile("|".join([f"{folder}/{_REST_OF_PATH}", *_NOISE]), re.IGNORECASE)
    digest = hashlib.sha256()
    for failure in failures:
        text = _PADDING.sub(" ", noise.sub(" ", failure.output.text)).strip()
        if not failure.output.whole:
            # Use only the ends: the cut moves when a timing gains a digit, and endless output has no stable end.
            text = text[:_STABLE_CHARACTERS] + ("" if failure.exit.cut_by else text[-_STABLE_CHARACTERS:])
        digest.update(to_bytes(f"{failure.check.name}\0{text}\0"))
    return digest.hexdigest()
