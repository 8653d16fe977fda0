"""The Helm chart, and a real API server to install it in."""

import json
import ssl
import subprocess
from contextlib import asynccontextmanager, suppress

import trustme
from aiohttp import ClientConnectionError, ClientSession, TCPConnector
from ruamel.yaml import YAML

from tests.deploy.parts import CONFIG, started, tool, until
from tests.support.agents import loopback_only

CHART, EXAMPLE = CONFIG / "helm/turnstop", CONFIG / "helm/example-values.yaml"
# The network namespace is the test's own, so any port is free.
ETCD, SERVER, TOKEN = "http://127.0.0.1:2379", "https://127.0.0.1:6443", "token-for-tests"


def helm(home, *words, values=None):
    """`values` go over the example's. It finds the API server only if `api_server` has run in `home`."""
    (home / "values.json").write_text(json.dumps(values or {}))
    files = [] if values is None else ["--values", EXAMPLE, "--values", home / "values.json"]
    environment = {"HOME": str(home), "KUBECONFIG": str(home / "kubeconfig")}
    return subprocess.run([tool("helm"), *words, *files], capture_output=True, text=True, env=environment)


def rendered(home, values):
    with loopback_only():
        done = helm(home, "template", "turnstop", CHART, values=values)
    assert done.returncode == 0, done.stderr
    objects = filter(None, YAML(typ="safe", pure=True).load_all(done.stdout))
    return {(found["kind"], found["metadata"]["name"]): found for found in objects}


@asynccontextmanager
async def api_server(home):
    """Yields an HTTP session of its administrator. There is no controller or node, so no pod ever runs."""
    authority = trustme.CA(key_type=trustme.KeyType.RSA)
    authority.cert_pem.write_to_path(home / "ca.pem")
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(home / "server.pem")
    (home / "tokens.csv").write_text(f"{TOKEN},admin,admin,system:masters\n")
    kubeconfig = {
        "clusters": [{"name": "test", "cluster": {"server": SERVER, "certificate-authority": "ca.pem"}}],
        "users": [{"name": "test", "user": {"token": TOKEN}}],
        "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
        "current-context": "test",
    }
    (home / "kubeconfig").write_text(json.dumps(kubeconfig))
    etcd = [tool("etcd"), f"--listen-client-urls={ETCD}", f"--advertise-client-urls={ETCD}", "--unsafe-no-fsync"]
    server = [
        tool("kube-apiserver"),
        f"--etcd-servers={ETCD}",
        *("--bind-address=127.0.0.1", "--advertise-address=127.0.0.1", "--endpoint-reconciler-type=none"),
        *("--tls-cert-file=server.pem", "--tls-private-key-file=server.pem", "--token-auth-file=tokens.csv"),
        *("--service-account-key-file=server.pem", "--service-account-signing-key-file=server.pem"),
        *(f"--service-account-issuer={SERVER}", "--service-cluster-ip-range=10.96.0.0/24"),
        "--disable-admission-plugins=ServiceAccount",  # only a controller would make the default account
    ]
    with loopback_only(), (home / "servers.log").open("w") as log:
        quiet = {"cwd": home, "env": {}, "stdout": log, "stderr": log}
        trusting = TCPConnector(ssl=ssl.create_default_context(cafile=home / "ca.pem"))
        async with (
            ClientSession(SERVER, connector=trusting, headers={"Authorization": f"Bearer {TOKEN}"}) as http,
            started(*etcd, **quiet),
            started(*server, **quiet),
        ):

            async def ready():
                with suppress(ClientConnectionError):
                    async with http.get("/readyz") as reply:
                        return reply.ok

            assert await until(ready, 120), (home / "servers.log").read_text()[-3000:]
            yield http
