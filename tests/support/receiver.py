"""A server that keeps what is posted to it, for webhooks and traces."""

import contextlib
import json
from dataclasses import dataclass

from aiohttp import web
from aiohttp.test_utils import RawTestServer

from tests.support.rig import eventually

SECRET = "whsec_c2lnbmluZy1rZXktZm9yLXRlc3RzLW9ubHk="


@dataclass(frozen=True)
class Post:
    target: str
    headers: dict
    body: bytes

    @property
    def event(self):
        return json.loads(self.body)


class Receiver:
    """Answers with `handler`, or with each of `statuses` and then 200."""

    def __init__(self, handler=None, statuses=()):
        self.posts, self._handler, self._statuses = [], handler, iter(statuses)

    async def handle(self, request):
        self.posts.append(Post(request.raw_path, dict(request.headers), await request.read()))
        return await self._handler(request) if self._handler else web.Response(status=next(self._statuses, 200))

    async def received(self, count):
        await eventually(lambda: len(self.posts) >= count)
        return self.posts


@contextlib.asynccontextmanager
async def receivers():
    """Yields a function that starts one."""

    async def start(*arguments, **options):
        receiver = Receiver(*arguments, **options)
        server = await stack.enter_async_context(RawTestServer(receiver.handle))
        receiver.url = f"http://127.0.0.1:{server.port}/hook"
        return receiver

    async with contextlib.AsyncExitStack() as stack:
        yield start
