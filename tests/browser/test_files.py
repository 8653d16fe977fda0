"""How the page's files are served. These need no browser."""

import re

from tests.support.rig import in_process
from turnstop.page import PATHS


async def test_the_files_need_no_token_and_allow_nothing_from_outside_and_no_frame(provider):
    async with in_process(provider.url) as rig:
        named = {"/"}
        for path in PATHS:
            answer = await rig.admin("GET", path, token="")
            assert answer.status == 200
            policy = dict(rule.split(" ", 1) for rule in answer.headers["Content-Security-Policy"].split("; "))
            assert policy["default-src"] == policy["frame-ancestors"] == "'none'"
            assert {value for name, value in policy.items() if name.endswith("-src")} == {"'none'", "'self'"}
            named |= {f"/static/{name}" for name in re.findall(r'"(?:\.|static)/(\w+\.\w+)"', answer.body.decode())}
        assert named == PATHS


async def test_nothing_else_is_open(provider):
    async with in_process(provider.url) as rig:
        for path in ("/overview", "/static/", "/static/missing.js"):
            assert (await rig.admin("GET", path, token="")).status == 401
