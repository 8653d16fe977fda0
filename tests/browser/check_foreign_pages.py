"""A page of the web, in a real browser, against a proxy on loopback. The browser alone maps its name to loopback."""

import contextlib
import shutil

from aiohttp import web
from aiohttp.test_utils import RawTestServer
from playwright.async_api import async_playwright

from tests.access.support import holding
from tests.support.agents import loopback_only
from tests.support.needs import need
from tests.support.provider import Provider
from tests.support.rig import in_process

NAME = "page.example"
BODY = '{"model": "gpt-4o", "input": "Hi."}'
FETCH = """async ([url, options]) => {
    try { const reply = await fetch(url, options); return [reply.status, await reply.text()]; }
    catch { return [null, ""]; }
}"""
OPEN_SOCKET = """url => new Promise(done => {
    const socket = new WebSocket(url);
    socket.onopen = () => done(true);
    socket.onerror = () => done(false);
})"""


async def blank_page(request):
    return web.Response(text='<iframe sandbox="allow-scripts" srcdoc="a"></iframe>', content_type="text/html")


@contextlib.asynccontextmanager
async def foreign_page(settings=lambda origin, provider: {}):
    need(program := shutil.which("chromium"), "chromium")
    with loopback_only():
        async with Provider() as provider, RawTestServer(blank_page) as site, async_playwright() as playwright:
            origin, flags = f"http://{NAME}:{site.port}", [f"--host-resolver-rules=MAP {NAME} 127.0.0.1"]
            browser = await playwright.chromium.launch(executable_path=program, env={}, args=flags)
            async with in_process(provider.url, **settings(origin, provider)) as rig:
                page = await browser.new_page()
                await page.goto(origin)
                yield rig, provider, page
            await browser.close()


async def test_a_page_cannot_spend():
    async with foreign_page() as (rig, provider, page):
        url = f"{rig.url}/v1/responses"
        for frame in page.frames:  # the second has the origin `null`
            # The status 0 is that of an answer which came, and which the page may not read.
            assert await frame.evaluate(FETCH, [url, {"method": "POST", "body": BODY, "mode": "no-cors"}]) == [0, ""]
            assert not await frame.evaluate(OPEN_SOCKET, url.replace("http", "ws"))
        assert (len(page.frames), provider.requests, await rig.runs()) == (2, [], [])


async def test_a_page_whose_name_leads_to_the_proxy_can_neither_read_nor_spend(tmp_path):
    async with foreign_page(lambda origin, provider: {"providers": holding(provider.url, tmp_path)}) as (
        rig,
        provider,
        page,
    ):
        await rig.agent(at="/r/private-job").turns(1)
        asks = {rig.admin_url: [("/metrics", {})]}
        asks[rig.url] = [
            ("/turnstop/status", {}),
            ("/p/openai/v1/models", {}),
            ("/v1/responses", {"method": "POST", "body": BODY}),
        ]
        for listener, requests in asks.items():
            await page.goto(listener.replace("127.0.0.1", NAME))  # so that the listener is the page's own origin
            for path, options in requests:
                status, text = await page.evaluate(FETCH, [path, options])
                assert (status, "public_url" in text, "private-job" in text) == (403, True, False), path
        assert len(provider.requests) == 1


async def test_a_listed_page_can_call_the_proxy_and_read_a_refusal():
    async with foreign_page(lambda origin, provider: {"allow_origins": [origin], "max_turns": 1}) as (rig, _, page):
        headers = {"authorization": "Bearer dummy", "content-type": "application/json"}
        ask = [f"{rig.url}/r/job/v1/responses", {"method": "POST", "body": BODY, "headers": headers}]
        (status, reply), (_, refusal) = [await page.evaluate(FETCH, ask) for _ in range(2)]
        assert (status, "All done." in reply, "max_turns" in refusal) == (200, True, True)
