"""Read and replace a file that belongs to someone else."""

import os
import stat
import tempfile
from pathlib import Path

from turnstop.laptop.formats import UnreadableError


def read_text(file: Path) -> str | None:
    """Exactly as it is, line endings too. None if there is no such file."""
    try:
        if not (file.is_symlink() or file.exists()):
            return None
        if not file.is_file():
            raise UnreadableError("it is not a regular file, nor a link to one")
        return file.read_bytes().decode()
    except OSError as error:
        raise UnreadableError(f"it cannot be read: {error.strerror}") from None
    except UnicodeError:
        raise UnreadableError("it is not UTF-8 text") from None


def check_writable(file: Path) -> None:
    target = file.resolve()
    folder = next(parent for parent in target.parents if parent.exists())
    if not os.access(folder, os.W_OK) or (target.exists() and not os.access(target, os.W_OK)):
        raise UnreadableError("it is read-only")


def write_text(file: Path, text: str) -> None:
    """All or nothing. A link stays a link, and the file keeps its mode and owner. A new one is private."""
    target = file.resolve()
    try:
        descriptor, name = tempfile.mkstemp(dir=target.parent, prefix=f".{target.name}.")
        try:
            with open(descriptor, "wb") as new:
                if target.exists():
                    old = target.stat()
                    os.fchown(descriptor, old.st_uid, old.st_gid)
                    os.fchmod(descriptor, stat.S_IMODE(old.st_mode))
                new.write(text.encode())
                new.flush()
                os.fsync(descriptor)
            os.replace(name, target)
        finally:
            Path(name).unlink(missing_ok=True)
    except OSError as error:
        raise UnreadableError(f"it cannot be written: {error.strerror}") from None
