"""The floor: `python floor.py PORT PROVIDER_URL`. A relay in plain aiohttp that reads nothing and limits nothing."""

import asyncio
import sys

import aiohttp
from aiohttp import web


async def serve(port: int, provider: str) -> None:
    session = aiohttp.ClientSession(provider, connector=aiohttp.TCPConnector(limit=0))

    async def relay(request: web.Request) -> web.StreamResponse:
        sent = {name: value for name, value in request.headers.items() if name != "Host"}
        async with session.post(request.path, headers=sent, data=await request.read()) as reply:
            headers = {name: value for name, value in reply.headers.items() if name != "Transfer-Encoding"}
            if reply.content_length:
                return web.Response(body=await reply.read(), headers=headers)
            response = web.StreamResponse(headers=headers)
            await response.prepare(request)
            while data := await reply.content.readany():
                await response.write(data)
            return response

    application = web.Application(client_max_size=1 << 30)
    application.router.add_post("/v1/chat/completions", relay)
    runner = web.AppRunner(application, access_log=None)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", port, backlog=4096).start()
    await asyncio.Event().wait()


if __name__ == "__main__":
    asyncio.run(serve(int(sys.argv[1]), sys.argv[2]))
