"""A real Prometheus scrapes real proxies under the traffic of the Compose demo profile."""

import asyncio
import math
import re
import secrets
import subprocess
import sys
from contextlib import AsyncExitStack, asynccontextmanager, suppress

from aiohttp import ClientConnectionError, ClientSession
from ruamel.yaml import YAML

from tests.deploy.parts import DASHBOARDS, TURNSTOP, alert_rules, panels, serving, started, system_tool, until
from tests.support.agents import loopback_only
from tests.support.needs import ROOT
from tests.support.provider import Provider
from tests.support.redis import RedisServer
from tests.support.rig import as_process, busy
from turnstop.demo.scripts import MISHAPS, SCRIPTS

# The network namespace is the test's own, so any port is free.
PROMETHEUS, PROVIDER = "127.0.0.1:9090", "127.0.0.1:8080"
VARIABLES = {"$job": ".+", "$instance": ".+", "$team": ".*", "$__rate_interval": "20s", "$__range": "15m"}
# Nothing in the demo breaks the store, so these give a true zero. Every other query must give more.
AT_ZERO = "turnstop_store_errors_total"
AGENTS = len(SCRIPTS) + len(MISHAPS)
SHARED = {
    "teams": {"search": {"window": "month", "window_max_cost_usd": 500}},
    "budgets": {"daily": {"per": "user", "period": "day", "cost_usd": 20}},
    "max_turns": 2,
    "pause_for": "1h",
    "webhook_url": "http://127.0.0.1:8081/nothing-listens",
}


@asynccontextmanager
async def watched_proxies(folder):
    """Yields the demo's two proxies, one with teams, and a function that gives each series of a query."""
    prometheus = system_tool("prometheus")
    with loopback_only(), RedisServer(folder, {"maxmemory": "256mb"}) as redis:
        async with AsyncExitStack() as stack:
            proxies = [await stack.enter_async_context(demo_proxy(mode, folder)) for mode in ("enforce", "observe")]
            provider = await stack.enter_async_context(Provider(busy()))
            shared = await stack.enter_async_context(as_process(provider.url, folder, store=redis.url, **SHARED))
            targets = [{"targets": [proxy.admin_url.removeprefix("http://") for proxy in (*proxies, shared)]}]
            job = {"job_name": "demo", "scrape_interval": "1s", "static_configs": targets}
            YAML().dump({"scrape_configs": [job]}, folder / "prometheus.yml")
            flags = ["--config.file=prometheus.yml", "--storage.tsdb.path=data", f"--web.listen-address={PROMETHEUS}"]
            await stack.enter_async_context(started(prometheus, *flags, "--log.level=warn", cwd=folder, env={}))
            http = await stack.enter_async_context(ClientSession())

            async def series(query):
                for variable, value in VARIABLES.items():
                    query = query.replace(variable, value)
                with suppress(ClientConnectionError):
                    async with http.post(f"http://{PROMETHEUS}/api/v1/query", data={"query": query}) as reply:
                        if reply.status != 503:  # still starting
                            assert reply.ok, await reply.text()
                            result = (await reply.json())["data"]["result"]
                            return [(found["metric"], float(found["value"][1])) for found in result]
                return []

            assert await until(lambda: series("count(turnstop_build_info) == 3"))
            yield proxies, shared, series


def demo_proxy(mode, folder):
    flags = ["--config", ROOT / "proxy/turnstop/demo/settings.yaml", "--mode", mode, "--admin-token", "demo"]
    places = ["--upstream", f"http://{PROVIDER}", "--listen", "0", "--admin-listen", "0"]
    return serving([*TURNSTOP, "serve", *flags, *places], folder / f"{mode}.log", env={"HOME": str(folder)})


def demo_traffic(proxies):
    flags = [word for proxy in proxies for word in ("--proxy", proxy.url, proxy.admin_url)]
    command = [sys.executable, "-m", "turnstop.demo.live", f"--listen={PROVIDER}", "--admin-token=demo", "--pace=0.15"]
    return started(*command, *flags, stderr=subprocess.PIPE, env={})


async def add_what_the_demo_lacks(shared):
    """A team's spending, and a history that continues nothing. The second turn earns a warning, whose webhook fails."""
    agent = shared.agent(at="/t/search")
    await agent.turns(2)
    stranger = shared.agent(prompt=secrets.token_hex())
    await stranger.say(secrets.token_hex(), "assistant").say("Go on.").turn()


@asynccontextmanager
async def paused_run(shared):
    waiting = asyncio.create_task(shared.agent(at="/r/paused").until_stopped())
    try:
        yield
    finally:
        waiting.cancel()


def panel_queries():
    """Each with the labels that its legend shows."""
    targets = [target for board in DASHBOARDS.values() for panel in panels(board) for target in panel["targets"]]
    return {target["expr"]: re.findall(r"{{(\w+)}}", target["legendFormat"]) for target in targets}


def variable_queries():
    variables = [found for board in DASHBOARDS.values() for found in board["templating"]["list"][1:]]
    parsed = (re.fullmatch(r"label_values\((.+), (\w+)\)", variable["query"]) for variable in variables)
    return {match[1]: [match[2]] for match in parsed}


def alert_selectors():
    return {found: [] for rule in alert_rules() for found in re.findall(r"turnstop_\w+(?:{.*?})?", rule["expr"])}


async def test_alerts_have_series_before_any_traffic_and_every_panel_has_data_after_it(tmp_path):
    async with watched_proxies(tmp_path) as (proxies, shared, series):
        for selector in alert_selectors():
            values = {round(value, 1) for _, value in await series(selector)}  # an empty Redis uses a little memory
            assert values == {int("reload_success" in selector)}, selector

        waiting = panel_queries() | variable_queries() | alert_selectors()

        async def all_alive():
            await add_what_the_demo_lacks(shared)
            for query, legend in list(waiting.items()):
                found = await series(query)
                assert all(labels.keys() >= set(legend) for labels, _ in found), query
                if any(value == 0 if AT_ZERO in query else 0 < value < math.inf for _, value in found):
                    del waiting[query]
            return not waiting

        async def many_runs_have_ended():
            return all(len(proxy.events("run_end")) > AGENTS for proxy in proxies)

        async with demo_traffic(proxies) as agents, paused_run(shared):
            assert await until(all_alive), list(waiting)
            of_the_demo = f'turnstop_active_runs{{instance!="{shared.admin_url.removeprefix("http://")}"}}'
            # Finished runs must not pile up on the dashboards.
            assert await until(many_runs_have_ended)
            assert all(value <= AGENTS for _, value in await series(of_the_demo))
            agents.terminate()
            assert (await agents.communicate(), agents.returncode) == ((None, b""), 0)
