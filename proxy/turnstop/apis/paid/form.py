"""Reads the short fields of a multipart body as it passes, and keeps none of its files."""

import re
from email.message import Message

from turnstop.apis.lenient_json import Object

_PART_START = 2048  # holds a part's headers, and a short value or the header of a WAV file
_MAX_FIELDS = 64
_NAME = re.compile(rb'[; ]name="?([^";\r\n]*)', re.IGNORECASE)
_FILE = re.compile(rb"[; ]filename\*?=", re.IGNORECASE)


def boundary_of(content_type: str) -> bytes:
    header = Message()
    header["content-type"] = content_type.encode(errors="replace").decode("latin-1")
    return header.get_boundary("").encode() if header.get_content_maintype() == "multipart" else b""


class Form:
    def __init__(self, boundary: bytes) -> None:
        self.fields: Object = {}
        self.files = 0
        self.file_start = b""  # of the first
        self.size = 0
        self._delimiter = b"\r\n--" + boundary
        self._unread = b"\r\n"

    def feed(self, data: bytes) -> None:
        """Empty data is the end of the body."""
        self.size += len(data)
        unread, delimiter, at = self._unread + data, self._delimiter, 0
        while (found := unread.find(delimiter, at)) >= 0:
            start = found + len(delimiter)
            part, closed, _ = unread[start : start + _PART_START].partition(delimiter)
            if data and not closed and len(part) < _PART_START:
                self._unread = unread[found:]
                return
            self._read_part(part)
            at = start
        self._unread = unread[max(at, len(unread) - len(delimiter)) :]

    def _read_part(self, part: bytes) -> None:
        headers, _, value = part.partition(b"\r\n\r\n")
        if _FILE.search(headers):
            self.files, self.file_start = self.files + 1, self.file_start or value
        elif (name := _NAME.search(headers)) and (len(self.fields) < _MAX_FIELDS or name[1] in (b"model", b"n")):
            self.fields[name[1].decode("latin-1")] = value.decode(errors="replace")
