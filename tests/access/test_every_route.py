"""Every route of both listeners, with every kind of credential. A route that is not in these tables fails the test."""

import json
import re

import pytest

from tests.access.support import HELD, bearer, holding, issue, teams_in
from tests.docs.tables import _built_on_mocks
from tests.support.agent import path_of, send
from tests.support.provider import ALL_APIS
from tests.support.rig import TOKEN, busy
from turnstop import page
from turnstop.apis.routes import APIS, Purpose, find_route
from turnstop.server.admin import Admin
from turnstop.server.control.roles import PERMISSIONS
from turnstop.server.own_routes import OWN_ROUTES

# By route: who may call it, and what a key for one team gets of it.
ADMIN_ROUTES = {
    "GET /healthz": "anyone",
    "GET /readyz": "anyone",
    "GET /metrics": "anyone",
    "GET /me": "viewer part",
    "GET /overview": "viewer part",
    "GET /runs": "viewer part",
    "GET /teams": "viewer part",
    "GET /budgets": "viewer part",
    "GET /decisions": "viewer part",
    "GET /report": "viewer part",
    "GET /runs/{id}": "viewer own",
    "GET /runs/{id}/turns": "viewer own",
    "GET /sessions/{id}": "viewer own",
    "GET /teams/{id}": "viewer own",
    "GET /status": "viewer nothing",
    "POST /runs/{id}/stop": "approver own",
    "POST /runs/{id}/resume": "approver own",
    "POST /sessions/{id}/stop": "approver own",
    "POST /sessions/{id}/resume": "approver own",
    "POST /teams/{id}/stop": "approver own",
    "POST /teams/{id}/resume": "approver own",
    "POST /budgets/{id}/resume": "approver own",
    "POST /stop": "approver nothing",
    "POST /resume": "approver nothing",
    "PUT /runs/{id}": "admin",
    "POST /reload": "admin",
    "GET /keys": "admin",
    "POST /keys": "admin",
    "DELETE /keys/{id}": "admin",
}
# By a request of each kind: whether it is refused to a stranger, as one that would get the held key is.
AGENT_ROUTES = {
    **{f"POST {path_of(api)}": True for api in ALL_APIS},
    "POST /v1internal:generateContent": True,
    "GET /v1/responses/resp_1": True,
    "GET /v1/models": True,
    "POST /v1/embeddings": True,
    "GET /turnstop/status": True,
    "GET /turnstop/budgets": True,
    "SOCKET /v1/responses": True,
    "POST /v1/files": False,
    "POST /v1/novel": False,
    "POST /v1/batches": False,
    "POST /v1/sessions/s/events": False,
}
ROLES = ["agent", "viewer", "approver", "admin"]
UPGRADE = {"upgrade": "websocket", "connection": "upgrade", "sec-websocket-version": "13"}


def test_the_tables_have_every_route():
    served = _built_on_mocks(Admin).application().router.routes()
    routes = {f"{route.method} {route.resource.canonical}" for route in served if route.method != "HEAD"}
    assert routes - {f"GET {path}" for path in page.PATHS} == ADMIN_ROUTES.keys() == set(map(" ".join, PERMISSIONS))
    asked = [route.split() for route in AGENT_ROUTES]
    assert set(map(" ".join, OWN_ROUTES)) <= AGENT_ROUTES.keys()
    found = [find_route(method, path) for method, path in asked]
    assert ({route.purpose for route in found}, {route.api for route in found} >= set(APIS)) == (set(Purpose), True)


@pytest.fixture
async def rig(start, provider, tmp_path):
    """Each team, and no team, has a run, a user, a label, a model, a budget and a decision that bear its name."""
    provider.script = busy()
    budgets = {"budgets": {"daily": {"per": "user", "period": "day", "turns": 100}}}
    teams = {name: entry | budgets for name, entry in teams_in(tmp_path, "ads", "search", "gone").items()}
    teams |= {"ads.nightly": {}, "adsense": budgets}
    rig = await start(providers=holding(provider.url, tmp_path), teams=teams, window_max_tokens="1M", **budgets)
    for name in ("ads", "search", "adsense", ""):
        mark = name or "teamless"
        key = await issue(rig, team=name or None, user=f"{mark}-user", labels={"repo": f"{mark}-repo"})
        await rig.agent(at=f"/s/night/r/{mark}-job", model=f"{mark}-model", headers=bearer(key["key"])).turns(1)
        await rig.control("POST", f"/runs/{name and name + '~'}night:{mark}-job/resume", json={"turns": 1})
    rig.unnamed = (await rig.agent(at="/t/ads.nightly", headers=bearer("ads-token")).turn()).run
    revoked = await issue(rig, role="approver")
    await rig.control("DELETE", f"/keys/{revoked['id']}")
    (tmp_path / "gone").write_text("replacement")
    await rig.control("POST", "/reload")
    rig.ended = ["gone-token", revoked["key"], "tsk_unknown"]
    provider.requests.clear()
    return rig


async def call(rig, route, token, team="ads"):
    method, path = route.split()
    within = f"{team}~" if team else ""
    ids = {"runs": f"{within}night:{team or 'teamless'}-job", "sessions": f"{within}night", "budgets": f"{within}daily"}
    name = (ids | {"teams": team or "search"}).get(path.split("/")[1]) or (await issue(rig, role="viewer"))["id"]
    body = {"turns": 1} if route.startswith("POST /budgets") else {} if method == "PUT" else None
    url = rig.admin_url + path.format(id=name)
    return await send(rig.http, method, url, json=body, headers=bearer(token) if token else {})


async def test_the_admin_listener_lets_in_no_token_but_its_own(rig):
    for route, rule in ADMIN_ROUTES.items():
        statuses = [(await call(rig, route, token)).status for token in (None, "wrong", "ads-token", *rig.ended)]
        assert set(statuses) == {200 if rule == "anyone" else 401}, route
        assert (await call(rig, route, TOKEN)).status == 200, route
    assert [(await call(rig, "GET /nowhere", token)).status for token in (None, TOKEN)] == [401, 404]


@pytest.mark.parametrize("team", [None, "ads"])
async def test_each_role_on_the_admin_listener(rig, team):
    for role in ROLES[:-1]:
        key = (await issue(rig, role=role, team=team))["key"]
        for route, rule in ADMIN_ROUTES.items():
            least, _, reach = rule.partition(" ")
            may = least == "anyone" or (ROLES.index(role) >= ROLES.index(least) and not (team and reach == "nothing"))
            assert (await call(rig, route, key)).status == (200 if may else 403), (role, route)
            if may and reach == "own":
                others = [(await call(rig, route, key, other)).status for other in ("search", "adsense", "")]
                assert others == [404 if team else 200] * 3, (role, route)


async def test_a_key_with_a_team_is_shown_nothing_of_another(rig):
    key = (await issue(rig, role="viewer", team="ads"))["key"]
    paths = [route.split()[1] for route, rule in ADMIN_ROUTES.items() if rule.endswith("part")]
    paths += [f"/runs?count=true&{query}" for query in ("q=job", "q=search~night:search-job", "team=search", "limit=1")]
    paths += ["/runs?session=night", "/budgets?name=daily", "/budgets?team=search"]
    paths += ["/decisions?team=search", "/decisions?action=reload", "/report?by=model", "/report?by=day"]
    paths += ["/report?by=user", "/report?by=label:repo,client", "/report?team=search"]
    views = {path: json.loads((await rig.admin("GET", path, token=key)).body) for path in paths}
    assert [
        path
        for path, view in views.items()
        if re.search("search|adsense|teamless|gone|error", json.dumps(view).replace('"errors"', ""))
    ] == []
    own = {"ads~night:ads-job", rig.unnamed}
    assert {run["id"] for run in views["/runs"]["runs"]} == {run["id"] for run in views["/overview"]["runs"]} == own
    assert [view["count"] for view in views.values() if "count" in view] == [1, 0, 0, 2]
    assert ([team["id"] for team in views["/teams"]["teams"]], views["/overview"]["window"]) == (
        ["ads", "ads.nightly"],
        None,
    )
    assert {budget["name"] for budget in views["/budgets"]["budgets"]} == {"ads~daily"}
    asked_for = json.loads((await rig.admin("GET", "/budgets?for=search-user", token=key)).body)["budgets"]
    assert {(budget["name"], budget["used"]["turns"]) for budget in asked_for} <= {("ads~daily", 0)}
    assert {decision["team"] for decision in views["/decisions"]["decisions"]} == {"ads"}
    assert [row["turns"] for row in views["/report?by=day"]["rows"]] == [2]
    assert views["/me"] | {"user": ""} == {"role": "viewer", "user": "", "team": "ads", "may": ["read"]}
    rest = await rig.admin("GET", f"/runs?limit=1&cursor={views['/runs?count=true&limit=1']['next']}", token=key)
    assert [run["id"] for run in json.loads(rest.body)["runs"]] == ["ads~night:ads-job"]


async def test_the_agents_listener(rig, provider):
    async def status(route, token, at=""):
        method, path = route.split()
        headers = (bearer(token) if token else {}) | (UPGRADE if method == "SOCKET" else {})
        options = {"json": {"model": "gpt-4o"}} if method == "POST" else {}
        return (
            await rig.send(f"{at}/p/openai{path}", method.replace("SOCKET", "GET"), headers=headers, **options)
        ).status

    keys = {role: (await issue(rig, role=role, team="ads"))["key"] for role in ROLES[:-1]}
    for route, guarded in AGENT_ROUTES.items():
        assert {await status(route, token) for token in (*rig.ended, TOKEN)} == {401}, route
        assert {await status(route, token, "/t/search") for token in (None, "ads-token", keys["agent"])} == {403}, route
        assert {await status(route, keys[role]) for role in ("viewer", "approver")} == {403}, route
        assert provider.requests == [], route
        assert [await status(route, token) == 401 for token in (None, "wrong")] == [guarded] * 2, route
        assert HELD not in str([seen.headers for seen in provider.requests]), route
        assert not {await status(route, token) for token in ("ads-token", keys["agent"])} & {401, 403}, route
        assert not re.search("tsk_|-token", str([list(seen.headers.values()) for seen in provider.requests])), route
        provider.requests.clear()
