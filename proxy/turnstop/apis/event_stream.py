"""Amazon's binary event stream.

A frame is its length, its headers' length and a CRC32 of those two; the headers; a payload; and a CRC32 of all that.
"""

import struct
from functools import lru_cache
from zlib import crc32

from turnstop.apis import lenient_json
from turnstop.apis.framing import Frame, Framer

CONTENT_TYPE = "application/vnd.amazon.eventstream"
_PRELUDE, _CHECKSUM = struct.Struct(">III"), struct.Struct(">I")
_MAX_HEADERS, _MAX_PAYLOAD = 128 << 10, 24 << 20  # the most that botocore reads
_FIXED_SIZES = {0: 0, 1: 0, 2: 1, 3: 2, 4: 4, 5: 8, 8: 8, 9: 16}  # by a header's type; 6 and 7 give their length
_BYTES, _STRING = 6, 7
_CACHED_HEADER_BYTES = 256
_FAILURE = b'{"error":true}'


def frame(headers: dict[str, str], payload: object) -> bytes:
    block = b"".join(
        struct.pack(f">B{len(name)}sBH{len(value)}s", len(name), name.encode(), _STRING, len(value), value.encode())
        for name, value in (headers | {":content-type": "application/json"}).items()
    )
    data = lenient_json.dumps(payload)
    lengths = struct.pack(">II", 16 + len(block) + len(data), len(block))
    body = lengths + _CHECKSUM.pack(crc32(lengths)) + block + data
    return body + _CHECKSUM.pack(crc32(body))


def event(name: str, payload: object) -> bytes:
    return frame({":message-type": "event", ":event-type": name}, payload)


def leading(data: bytes, name: bytes) -> tuple[list[bytes], list[int]]:
    """The payloads of the sound events of this name at the start of `data`, and where each frame ends."""
    payloads, ends, start, size, known = [], [], 0, len(data), None
    while start + 16 <= size:
        length, header_length, _ = _PRELUDE.unpack_from(data, start)
        end, middle = start + length, start + 12 + header_length
        if not middle + 4 <= end <= size or crc32(data[start : end - 4]) != _CHECKSUM.unpack_from(data, end - 4)[0]:
            break
        if (headers := data[start + 12 : middle]) != known:
            if _event_name(headers) != name:
                break
            known = headers
        payloads.append(data[middle : end - 4])
        ends.append(start := end)
    return payloads, ends


class EventStream(Framer):
    """A frame's data is `{"EVENT": payload}`. That of an exception is `{"error": true}`."""

    takes_error_event = True

    def feed(self, data: bytes) -> list[Frame]:
        pending, start = self.pending, 0
        frames: list[Frame] = []
        pending += data
        while not self.fault and start + 12 <= len(pending):
            length, header_length, checksum = _PRELUDE.unpack_from(pending, start)
            if crc32(pending[start : start + 8]) != checksum:
                self.fault = "a frame has a bad checksum"
            elif header_length > _MAX_HEADERS or not 0 <= length - header_length - 16 <= _MAX_PAYLOAD:
                self.fault = f"a frame has an absurd length ({length} bytes, {header_length} of them headers)"
            elif start + length > len(pending):
                break
            elif crc32((raw := bytes(pending[start : start + length]))[:-4]) != int.from_bytes(raw[-4:]):
                self.fault = "a frame has a bad checksum"
            elif (name := _event_name(raw[12 : 12 + header_length])) is None:
                frames.append((raw, _FAILURE))
                start += length
            else:
                frames.append((raw, self.data_of(name, raw[12 + header_length : -4])))
                start += length
        del pending[:start]
        return frames

    def data_of(self, name: bytes, payload: bytes) -> bytes | None:
        return b'{"%b":%b}' % (name, payload) if name.isalnum() else None

    def end(self) -> None:
        if self.pending and not self.fault:
            self.fault = "it ends in the middle of a frame"


def _event_name(headers: bytes) -> bytes | None:
    """None for an exception or an error."""
    return (_cached_event_name if len(headers) <= _CACHED_HEADER_BYTES else _read_event_name)(headers)


def _read_event_name(headers: bytes) -> bytes | None:
    found, at = {}, 0
    while at < len(headers) and (start := at + headers[at] + 2) <= len(headers):
        name, kind = headers[at + 1 : start - 1], headers[start - 1]
        if kind in (_BYTES, _STRING):
            at = start + 2 + int.from_bytes(headers[start : start + 2])
            found[name] = headers[start + 2 : at]
        else:
            at = start + _FIXED_SIZES.get(kind, len(headers))
    return None if found.get(b":message-type") in (b"exception", b"error") else found.get(b":event-type", b"")


_cached_event_name = lru_cache(maxsize=64)(_read_event_name)
