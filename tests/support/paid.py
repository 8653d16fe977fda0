"""A provider of paid calls that are no turns, with replies in the shapes that the official SDKs read."""

import asyncio
import io
import json
import wave

from aiohttp import web

TOKENS = 1_000_000
PICTURE = {"input_tokens": 100, "output_tokens": 4000, "total_tokens": 4100}
PICTURE |= {"input_tokens_details": {"text_tokens": 100, "image_tokens": 0}}
EMBEDDED = {"object": "list", "data": [{"object": "embedding", "index": 0, "embedding": [0.5] * 3000}]}
REPLIES = {
    "/embeddings": EMBEDDED | {"usage": {"prompt_tokens": TOKENS, "total_tokens": TOKENS}},
    "/rerank": {"results": [], "meta": {"billed_units": {"search_units": 2}}},
    "/images/generations": {"created": 1, "data": [{"b64_json": "QUJD" * 50_000}], "usage": PICTURE},
    "/images/edits": {"created": 1, "data": [{"b64_json": "QUJD"}], "usage": PICTURE},
    "/audio/transcriptions": {"text": 'He said "usage": {"seconds": 1}', "usage": {"type": "duration", "seconds": 600}},
    "/audio/translations": {"text": "Hello."},
    "/videos": {"id": "video_1", "object": "video", "model": "sora-2", "status": "queued", "seconds": "4"},
    ":batchEmbedContents": {"embeddings": [{"values": [0.5]}], "usageMetadata": {"promptTokenCount": TOKENS}},
    "001:predict": {"predictions": [{"embeddings": {"statistics": {"token_count": TOKENS / 2}, "values": [1]}}] * 2},
    "/cachedContents": {"name": "cachedContents/1", "usageMetadata": {"totalTokenCount": TOKENS}},
    "/invoke": {"embedding": [0.5], "inputTextTokenCount": TOKENS},
    "/api/embed": {"embeddings": [[0.5]], "prompt_eval_count": TOKENS},
}
SOUND = b"ID3" + bytes(range(256)) * 40


def wav(seconds):
    with wave.open(file := io.BytesIO(), "wb") as sound:
        sound.setparams((1, 1, 8000, 0, "NONE", ""))
        sound.writeframes(bytes(8000 * seconds))
    return file.getvalue()


class PaidHost:
    """It answers once `open` is set, and counts each request that it has read whole."""

    def __init__(self):
        self.requests, self.open = [], asyncio.Event()
        self.open.set()

    async def handle(self, request):
        self.requests.append((request.raw_path, request.headers, body := await request.content.read()))
        await self.open.wait()
        if request.path.endswith("/audio/speech"):
            return web.Response(body=SOUND, content_type="audio/mpeg")
        reply = next((reply for end, reply in REPLIES.items() if request.path.endswith(end)), {"name": "operations/1"})
        if b'"stream":true' in body.replace(b" ", b""):
            done = {"type": "image_generation.completed", "b64_json": "QUJD", "usage": PICTURE}
            return web.Response(text=f"data: {json.dumps(done)}\n\n", content_type="text/event-stream")
        return web.json_response(reply)
