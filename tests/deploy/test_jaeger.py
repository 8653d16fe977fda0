"""A real Jaeger shows a run as one trace.

conda-forge's Jaeger, 1.31, is from before Jaeger took OTLP. So the test stands in for a collector, and hands on the
spans of the proxies' OTLP requests in Zipkin's format.
"""

import subprocess
from contextlib import suppress

from aiohttp import ClientConnectionError, ClientSession

from tests.deploy.parts import started, tool, until
from tests.support.agents import loopback_only
from tests.support.otlp import spans_in
from tests.support.provider import Provider
from tests.support.receiver import receivers
from tests.support.rig import as_process, stuck

# The network namespace is the test's own, so any port is free.
ZIPKIN, QUERY = "127.0.0.1:9411", "127.0.0.1:16686"


def as_zipkin(span):
    return {
        "traceId": span.trace,
        "id": span.id,
        **({"parentId": span.parent} if span.parent else {}),
        "name": span.name,
        "timestamp": span.start // 1000,
        "duration": (span.end - span.start) // 1000 or 1,
        "localEndpoint": {"serviceName": span.service},
        "tags": {key: str(value) for key, value in span.attributes.items()},
    }


async def spans_of_two_runs(folder):
    """One run loops until it is stopped, and takes its turns at two replicas."""
    async with Provider(stuck()) as provider, receivers() as receiver:
        collector = await receiver()
        options = {"env": {"OTEL_EXPORTER_OTLP_ENDPOINT": collector.url}, "store": str(folder / "store.db")}
        async with (
            as_process(provider.url, folder, **options) as one,
            as_process(provider.url, folder, **options) as two,
        ):
            await one.agent(at="/r/other").turn()
            agent = one.agent(at="/r/job")
            await agent.turns(2)
            agent.url = two.url + "/r/job"
            await agent.until_stopped()
            for rig in (one, two):
                rig.process.terminate()
                assert await rig.process.wait() == 0
        return spans_in(collector.posts)


async def test_jaeger_shows_a_run_across_replicas_as_one_trace(tmp_path):
    jaeger = [
        tool("jaeger-all-in-one"),
        f"--collector.zipkin.host-port={ZIPKIN}",
        f"--query.http-server.host-port={QUERY}",
    ]
    with loopback_only():
        async with started(*jaeger, env={}, stderr=subprocess.DEVNULL), ClientSession() as http:
            spans = await spans_of_two_runs(tmp_path)

            async def handed_on():
                with suppress(ClientConnectionError):
                    async with http.post(f"http://{ZIPKIN}/api/v2/spans", json=list(map(as_zipkin, spans))) as reply:
                        return reply.ok

            async def search(**query):
                with suppress(ClientConnectionError):
                    async with http.get(f"http://{QUERY}/api/traces", params={"service": "turnstop"} | query) as reply:
                        return (await reply.json())["data"] or []
                return []

            async def all_stored():
                return sum(len(trace["spans"]) for trace in await search()) == len(spans) > 0

            assert await until(handed_on) and await until(all_stored)
            assert len(await search()) == 2
            (trace,) = await search(tag="turnstop.run:job")
    names = sorted(span["operationName"] for span in trace["spans"])
    assert names == [*["chat gpt-4o"] * 6, "turnstop steer", "turnstop stop"]
    assert [span["warnings"] for span in trace["spans"] if span["warnings"]] == []
