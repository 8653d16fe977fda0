"""Amazon's event stream and request signature, written from their specifications and sharing nothing with the proxy."""

import base64
import hashlib
import hmac
import json
import os
import re
import zlib
from urllib.parse import quote

from botocore.eventstream import EventStreamBuffer

EVENT_STREAM = "application/vnd.amazon.eventstream"
PROXY_KEYS = {"AWS_ACCESS_KEY_ID": "AKIDPROXY", "AWS_SECRET_ACCESS_KEY": "dummy-secret", "AWS_SESSION_TOKEN": "dummy"}
CLIENT_SIGNATURE = {
    "authorization": "AWS4-HMAC-SHA256 Credential=AKIDCLIENT/20260101/us-east-1/bedrock/aws4_request, "
    "SignedHeaders=host;x-amz-date, Signature=00",
    "x-amz-date": "20260101T000000Z",
    "x-amz-security-token": "the-clients-token",
}


def checked(data):
    return data + zlib.crc32(data).to_bytes(4)


def frame(name, payload, kind="event", extra=b""):
    """`extra` is more headers, already encoded."""
    headers = extra
    for key, value in ((f":{kind}-type", name), (":content-type", "application/json"), (":message-type", kind)):
        headers += bytes([len(key)]) + key.encode() + b"\x07" + len(value).to_bytes(2) + value.encode()
    data = json.dumps(payload | {"p": "abcdefghijklmnopqrstuvwxyzABC"}, separators=(",", ":")).encode()
    prelude = checked((len(headers) + len(data) + 16).to_bytes(4) + len(headers).to_bytes(4))
    return checked(prelude + headers + data)


def chunk(event):
    return frame("chunk", {"bytes": base64.b64encode(json.dumps(event).encode()).decode()})


def events_in(data):
    """As botocore splits them: a chunk's own event, `{"error": …}` for an exception, and else `{NAME: payload}`."""
    buffer = EventStreamBuffer()
    buffer.add_data(data)
    for message in buffer:
        name, payload = message.headers.get(":event-type", "error"), json.loads(message.payload)
        yield json.loads(base64.b64decode(payload["bytes"])) if name == "chunk" else {name: payload}


def is_signed(seen, keys=PROXY_KEYS, region="eu-west-1"):
    """Whether Bedrock would take this request as it arrived."""
    found = re.fullmatch(
        r"AWS4-HMAC-SHA256 Credential=(\w+)/(\S+), SignedHeaders=(\S+), Signature=(\w+)",
        seen.headers.get("authorization", ""),
    )
    if not found or seen.headers.get("x-amz-security-token") != keys.get("AWS_SESSION_TOKEN"):
        return False
    key_id, scope, names, signature = found.groups()
    time, (path, _, query) = seen.headers["x-amz-date"], seen.path.partition("?")
    if (key_id, scope) != (keys["AWS_ACCESS_KEY_ID"], f"{time[:8]}/{region}/bedrock/aws4_request"):
        return False
    headers = "".join(f"{name}:{' '.join(seen.headers[name].split())}\n" for name in names.split(";"))
    query, body = "&".join(sorted(query.split("&"))), hashlib.sha256(seen.body).hexdigest()
    request = "\n".join([seen.method, quote(path), query, headers, names, body])
    text = "\n".join(["AWS4-HMAC-SHA256", time, scope, hashlib.sha256(request.encode()).hexdigest()])
    key = f"AWS4{keys['AWS_SECRET_ACCESS_KEY']}".encode()
    for part in (*scope.split("/"), text):
        key = hmac.digest(key, part.encode(), "sha256")
    return "host" in names.split(";") and key.hex() == signature


def use_dummy_keys(monkeypatch, folder, keys=PROXY_KEYS):
    """For botocore in this process. It then reads no file of this machine, and asks no metadata address."""
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    for name in ("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE", "BOTO_CONFIG"):
        monkeypatch.setenv(name, str(folder / name))
    for name, value in (keys | {"AWS_REGION": "eu-west-1", "AWS_EC2_METADATA_DISABLED": "true"}).items():
        monkeypatch.setenv(name, value)
