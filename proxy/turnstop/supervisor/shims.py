"""Give an agent program its flags when a script starts it, by standing before it on the PATH."""

import contextlib
import os
import shlex
import shutil
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

# A user's own wrapper of the same name may look for the next one on the PATH, and find this again.
_SCRIPT = """\
#!/bin/sh
case "$*" in *{mark}*)
    PATH=${{PATH%%{folder}*}}${{PATH#*{folder}:}} exec {program} "$@"
esac
exec {program} {flags} "$@"
"""


@contextlib.contextmanager
def with_flags(
    words: Sequence[bytes], variables: Mapping[str, str], flags: Mapping[str, Sequence[str]]
) -> Iterator[tuple[list[bytes], Mapping[str, str]]]:
    """The command and its variables, such that each program of `flags` gets its own, as CMD or under it."""
    path = variables.get("PATH", os.defpath)
    own = flags.get(os.path.basename(os.fsdecode(words[0])), ())
    with contextlib.ExitStack() as stack:
        if found := {name: program for name in flags if (program := shutil.which(name, path=path))}:
            folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="turnstop-", ignore_cleanup_errors=True))
            for name, program in found.items():
                quoted = {"mark": flags[name][-1], "folder": folder, "program": os.path.abspath(program)}
                script = _SCRIPT.format(flags=shlex.join(flags[name]), **{k: shlex.quote(v) for k, v in quoted.items()})
                (shim := Path(folder, name)).write_bytes(os.fsencode(script))
                shim.chmod(0o700)
            variables = {**variables, "PATH": folder + os.pathsep + path}
        yield [words[0], *map(os.fsencode, own), *words[1:]], variables
