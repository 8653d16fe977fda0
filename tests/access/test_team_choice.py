"""Which team a request gets, and that teams share no run, session or token."""

import pytest

from tests.support.rig import busy, every_api
from turnstop.errors import SetupError

TEAMS = {
    "search": {"token_env": "SEARCH_TOKEN"},
    "search.nightly": {},
    "search.audit": {"token_env": "AUDIT_TOKEN"},
    "searchers": {},
    "ads": {},
}
NOT_LOOPBACK = "127.1:0"  # to the proxy, which does not know this spelling; no other machine can reach it
SEARCH, AUDIT = {"authorization": "Bearer search-secret"}, {"x-api-key": "audit-secret"}


@pytest.fixture(autouse=True)
def tokens(monkeypatch, provider):
    provider.script = busy()
    monkeypatch.setenv("SEARCH_TOKEN", "search-secret")
    monkeypatch.setenv("AUDIT_TOKEN", "audit-secret")
    monkeypatch.setenv("HELD_KEY", "held-key")


def named(team):
    return {"x-turnstop-team": team}


async def team_of(rig, at="", headers=None):
    """The team, or the status of a refusal."""
    answer = await rig.agent(at=at, headers=headers or {}).turn()
    return (await rig.run(answer.run))["team"] if answer.ok else answer.status


async def test_a_token_beats_the_prefix_the_header_and_the_setting(start, provider):
    rig = await start(teams=TEAMS, team="ads")
    cases = [
        ("", {}, "ads"),
        ("", named("searchers"), "searchers"),
        ("/t/searchers", named("ads"), "searchers"),
        ("", SEARCH, "search"),
        ("/t/search", SEARCH, "search"),
        ("/t/search.nightly", SEARCH, "search.nightly"),
        ("", SEARCH | named("search.audit"), "search.audit"),
        ("", AUDIT, "search.audit"),
        *((f"/t/{name}", SEARCH, 403) for name in ("ads", "searchers", "search.unknown", "unknown")),
        ("/t/search", AUDIT, 403),
        ("", SEARCH | AUDIT, 403),
        ("/t/search", {}, 403),
        ("", named("search.nightly") | {"authorization": "Bearer search-secre"}, 403),
        *((f"/t/{name}", {}, 400) for name in ("unknown", "ADS", "ads.unknown", "", "ads~x")),
        ("", named(""), 400),
    ]
    assert [(at, headers, await team_of(rig, at, headers)) for at, headers, _ in cases] == cases
    assert len(provider.requests) == 8


async def test_with_no_setting_there_is_no_team_and_the_setting_replaces_no_token(start):
    assert await team_of(await start(teams=TEAMS)) is None
    assert await team_of(await start(teams=TEAMS, team="search.nightly")) == 403
    assert await team_of(await start(), "/t/ads") == 400


@pytest.mark.parametrize(
    ("forced", "run"), [({"force_run": "job"}, "job"), ({"force_session": "night"}, "night:mine")], ids=str
)
async def test_under_forced_ids_only_a_token_or_the_setting_chooses(start, forced, run):
    rig = await start(teams=TEAMS, team="ads", **forced)
    assert (await rig.agent(at="/t/searchers/r/mine", headers=named("unknown")).turn()).run == f"ads~{run}"
    assert (await rig.agent(at="/t/search.nightly/r/mine", headers=SEARCH).turn()).run == f"search~{run}"


async def test_a_private_proxy_takes_the_setting_without_a_token(start):
    rig = await start(teams=TEAMS, team="search")
    rig.proxy.runtime.private = True
    rig.proxy.force(session="s", run="1")
    assert (await rig.agent(at="/t/ads").turn()).run == "search~s:1"


@pytest.mark.parametrize("held", [False, True], ids=["own key", "held key"])
async def test_a_token_is_taken_from_any_place_for_a_key_and_goes_no_further(start, provider, held):
    entry = {"url": provider.url} | ({"api_key_env": "HELD_KEY"} if held else {})
    rig = await start(teams=TEAMS, client_token="client-secret", providers={"openai": entry})
    places = [("", SEARCH), ("?key=search%2Dsecret", {})]
    places += [("", {name: "search-secret"}) for name in ("x-api-key", "x-goog-api-key", "api-key")]
    for query, headers in places:
        for path in ("/v1/chat/completions", "/v1/files"):
            answer = await rig.send(f"/p/openai{path}{query}", json=rig.agent().body(), headers=headers)
            assert answer.status != 401
    assert len(provider.requests) == 10
    assert [event["team"] for event in rig.logged("turn") if event["api"] == "chat"] == ["search"] * 5
    assert [seen for seen in provider.requests if "secret" in f"{seen.path}{seen.headers}"] == []
    assert sum("held-key" in str(seen.headers) for seen in provider.turns) == 5 * held
    assert "secret" not in str(rig.events) + str(await rig.samples()) + str(await rig.control("GET", "/teams"))
    assert await team_of(rig, "/t/ads/p/openai", {"x-api-key": "client-secret"}) == "ads"
    assert await team_of(rig, "/t/search/p/openai", {"x-api-key": "client-secret"}) == 403
    assert await team_of(rig, "/t/ads/p/openai") == 401


async def test_beyond_loopback_a_held_key_needs_some_token_on_every_request(start, provider):
    given = {"listen": NOT_LOOPBACK, "providers": {"openai": {"url": provider.url, "api_key_env": "HELD_KEY"}}}
    with pytest.raises(SetupError, match="needs client_token"):
        await start(teams={"ads": {}}, **given)
    rig = await start(teams=TEAMS, **given)
    rig.url = rig.url.replace("127.1", "127.0.0.1")
    assert [await team_of(rig, "", SEARCH), await team_of(rig), await team_of(rig, "/t/ads")] == ["search", 401, 401]


@pytest.mark.parametrize(
    ("settings", "said"),
    [
        ({"client_token": "audit-secret"}, "teams.search.audit: its token is the same as client_token"),
        ({"admin_token": "search-secret"}, "teams.search: its token is the same as admin_token"),
        ({"teams": TEAMS | {"ads": {"token_env": "COPY"}}}, "teams.ads: .* that of teams.search;"),
        ({"teams": {"ads": {"token_env": "UNSET"}}}, "teams.ads.token_env: the variable UNSET"),
        ({"teams": {"ads": {"token_file": "no-such-file"}}}, "teams.ads.token_file: no-such-file cannot be read"),
        ({"teams": {"ads": {"webhook_url": "***"}}}, "teams.ads.webhook_url: put the real value"),
    ],
)
async def test_a_shared_or_missing_secret_is_an_error_that_names_the_place(start, monkeypatch, settings, said):
    monkeypatch.setenv("COPY", "search-secret\n")
    with pytest.raises(SetupError, match=said) as error:
        await start(**{"teams": TEAMS} | settings)
    assert "-secret" not in str(error.value)


async def test_named_ids_start_with_the_team(start):
    rig = await start(teams=TEAMS)
    both, run, session = [await rig.agent(at=f"/t/ads{at}").turn() for at in ("/s/night/r/job", "/r/job", "/s/day")]
    assert (both.run, both.session, run.run, session.session) == ("ads~night:job", "ads~night", "ads~job", "ads~day")
    assert (await rig.agent(at="/r/ads~job").turn()).status == 400


@pytest.mark.parametrize(
    "headers",
    [
        {},
        {"x-turnstop-run": "job"},
        {"x-turnstop-session": "night"},
        {"x-claude-code-session-id": "one"},
        {"x-claude-code-session-id": "one", "x-claude-code-agent-id": "helper"},
    ],
    ids=lambda headers: "+".join(headers) or "none",
)
async def test_the_same_conversation_in_another_team_is_another_run(start, headers):
    rig = await start(teams=TEAMS)
    agent, answers = rig.agent("messages", headers=headers), []
    for at in ("/t/ads", "/t/searchers", ""):
        agent.url = rig.url + at
        first, second = await agent.turns(2)
        assert first.run == second.run
        answers.append(second)
    assert len({answer.run for answer in answers}) == len({answer.session for answer in answers}) == 3
    assert [(run["team"], run["turns"]) for run in await rig.runs()] == [("ads", 2), ("searchers", 2), (None, 2)]


@every_api
async def test_a_kind_of_job_inherits_its_teams_keys_which_beat_the_top_level(start, provider, api):
    teams = {"ads": {"model": "small", "max_turns": 2}, "ads.nightly": {"max_turns": 3}, "other": {}}
    rig = await start(teams=teams, max_turns=1, model="large")
    for team in teams:
        assert "max_turns" in (await rig.agent(api, f"/t/{team}").until_stopped()).error
    assert [seen.model for seen in provider.turns] == ["small"] * 5 + ["large"]


async def test_a_teams_preset_beats_the_top_level_and_yields_to_its_own_keys(start):
    rig = await start(teams={"ads": {"preset": "Coding", "max_duration": 7}}, max_turns=1)
    limits = (await rig.run((await rig.agent(at="/t/ads").turn()).run))["limits"]
    assert (limits["max_turns"], limits["max_duration"]) == (200, 7)


@pytest.mark.parametrize(
    ("top", "mode", "event"),
    [
        ({"mode": "observe"}, "enforce", "refusal"),
        ({}, "observe", "stop"),
        ({"window_max_tokens": 1000}, "observe", "refusal"),
    ],
)
async def test_an_uncountable_route_goes_by_the_teams_mode_and_the_windows_around_it(start, provider, top, mode, event):
    rig = await start(teams={"ads": {"mode": mode}}, **top)
    await rig.send("/t/ads/v1/batches", json={})
    assert [(each["reason"], each["team"]) for each in rig.logged(event)] == [("unmetered", "ads")]
    assert len(provider.requests) == (event == "stop")
