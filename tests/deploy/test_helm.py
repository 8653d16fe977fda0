import json

import pytest

from tests.deploy.chart import CHART, api_server, helm, rendered
from tests.deploy.manifests import OBJECTS
from tests.deploy.parts import CONFIG, DASHBOARDS, read_yaml
from turnstop import __version__
from turnstop.server.runtime import paused

EVERYTHING = {
    "imagePullSecrets": [{"name": "registry"}],
    "env": {"OTEL_EXPORTER_OTLP_ENDPOINT": "http://collector:4318", "OTEL_TRACES_SAMPLER_ARG": 0.5},
    "service": {"type": "LoadBalancer", "port": 80, "annotations": {"internal": "true"}},
    "serviceAccount": {"create": True, "annotations": {"eks.amazonaws.com/role-arn": "arn:aws:iam::1:role/turnstop"}},
    "disruptionBudget": {"maxUnavailable": "50%"},
    "podAnnotations": {"note": "1"},
    "podLabels": {"tier": "shared"},
    "nodeSelector": {"pool": "tools"},
    "tolerations": [{"key": "tools", "operator": "Exists"}],
    "affinity": {
        "nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 1, "preference": {}}]}
    },
    "podMonitor": {"enabled": True, "labels": {"release": "prometheus"}},
    "prometheusRule": {"enabled": True},
    "dashboards": {"enabled": True},
}
ALL_IN_SECRETS = {
    "settings": None,
    "settingsSecret": "turnstop-keys",
    "secretEnv": {"TURNSTOP_STORE": {"name": "store", "key": "url"}},
}


@pytest.mark.parametrize("values", [None, EVERYTHING, ALL_IN_SECRETS], ids=["defaults", "everything", "secrets"])
def test_helm_lint_passes(tmp_path, values):
    done = helm(tmp_path, "lint", "--strict", CHART, values=values)
    assert done.returncode == 0, done.stdout + done.stderr


def test_a_pod_has_room_for_the_paused_requests_that_a_proxy_accepts():
    limit = read_yaml(CHART / "values.yaml")["resources"]["limits"]["memory"]
    assert int(limit.removesuffix("Gi")) << 30 >= 2 * paused.MAX_BYTES


def test_the_chart_names_this_release():
    assert read_yaml(CHART / "Chart.yaml")["appVersion"] == __version__


@pytest.mark.parametrize(
    ("values", "named"),
    [
        ({"replica": 3}, "replica"),
        ({"replicas": "three"}, "replicas"),
        ({"valkeyUrl": "memory"}, "valkeyUrl"),
        ({"valkeyUrl": "redis://:in-the-clear@valkey:6379/0"}, "valkeyUrl"),
        ({"valkeyUrl": "redis://valkey:6379/0?password=in-the-clear"}, "valkeyUrl"),
        ({"env": {"TURNSTOP_WEBHOOK_URL": "https://hooks.example/in-the-clear"}}, "TURNSTOP_WEBHOOK_URL"),
        ({"settings": {"store": "memory"}}, "store"),
        ({"settings": {"client_token": "in-the-clear"}}, "client_token"),
        ({"settings": {"teams": {"search": {"webhook_url": "https://hooks.example/1"}}}}, "webhook_url"),
        ({"secretEnv": {"KEY": "in-the-clear"}}, "KEY"),
        ({"service": {"sessionAffinity": "off"}}, "sessionAffinity"),
        ({"serviceAccount": {"annotations": {"lost": "otherwise"}}}, "serviceAccount.create"),
        ({"settingsSecret": "beside-settings"}, "settingsSecret"),
    ],
)
def test_a_bad_value_is_refused_by_name(tmp_path, values, named):
    done = helm(tmp_path, "template", "turnstop", CHART, values=values)
    assert done.returncode == 1 and named in done.stderr


def test_monitoring_is_off_until_asked_for_and_then_is_what_the_project_ships(tmp_path):
    assert {kind for kind, _ in rendered(tmp_path, {})} == {"ConfigMap", "Deployment", "PodDisruptionBudget", "Service"}
    objects = rendered(tmp_path, EVERYTHING)
    assert objects["PrometheusRule", "turnstop"]["spec"] == read_yaml(CONFIG / "prometheus/alerts.yaml")
    files = objects["ConfigMap", "turnstop-dashboards"]["data"]
    assert {name.removesuffix(".json"): json.loads(text) for name, text in files.items()} == DASHBOARDS


def test_each_selector_and_port_finds_the_pods(tmp_path):
    specs = {kind: found.get("spec") for (kind, _), found in rendered(tmp_path, EVERYTHING).items()}
    pod, service, monitor = specs["Deployment"]["template"], specs["Service"], specs["PodMonitor"]
    for selector in (service["selector"], monitor["selector"]["matchLabels"]):
        assert selector == specs["PodDisruptionBudget"]["selector"]["matchLabels"] != {}
        assert selector.items() <= pod["metadata"]["labels"].items()
    ports = {port["name"]: port["containerPort"] for port in pod["spec"]["containers"][0]["ports"]}
    assert [ports[port["targetPort"]] for port in service["ports"]] == [8787]
    assert ports[monitor["podMetricsEndpoints"][0]["port"]] == 9787
    assert service["sessionAffinity"] == "ClientIP"


@pytest.mark.parametrize(
    ("account", "named", "made"),
    [({}, None, []), ({"name": "bedrock"}, "bedrock", []), (EVERYTHING["serviceAccount"], "turnstop", ["turnstop"])],
)
def test_on_eks_the_pods_can_have_an_account_and_the_service_no_affinity(tmp_path, account, named, made):
    service = {"type": "LoadBalancer", "sessionAffinity": "None"}
    objects = rendered(tmp_path, {"serviceAccount": account, "service": service})
    assert objects["Service", "turnstop"]["spec"]["sessionAffinity"] == "None"
    assert objects["Deployment", "turnstop"]["spec"]["template"]["spec"].get("serviceAccountName") == named
    accounts = {name: each["metadata"]["annotations"] for (kind, name), each in objects.items() if "Account" in kind}
    assert accounts == dict.fromkeys(made, account.get("annotations"))


def any_fields(kind):
    """Stands in for the Prometheus Operator's own definition, so only the metadata of these is checked."""
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    names, group = {"kind": kind, "plural": f"{kind.lower()}s"}, "monitoring.coreos.com"
    version = {"name": "v1", "served": True, "storage": True, "schema": schema}
    spec = {"group": group, "scope": "Namespaced", "names": names, "versions": [version]}
    return {"metadata": {"name": f"{names['plural']}.{group}"}, "spec": spec}


async def test_a_real_api_server_takes_the_chart_and_new_limits_replace_no_pod(tmp_path):
    async with api_server(tmp_path) as http:

        async def call(method, path, body=None, **query):
            async with http.request(method, path, json=body, params={"fieldValidation": "Strict"} | query) as reply:
                assert reply.ok, await reply.text()
                return await reply.json()

        async def install(release, values):
            done = helm(tmp_path, "upgrade", "--install", "--namespace=agents", release, CHART, values=values)
            assert done.returncode == 0 and "Warning" not in done.stderr, done.stderr
            deployment = await call("GET", f"/apis/apps/v1/namespaces/agents/deployments/{release}")
            pod = deployment["spec"]["template"]
            pod["metadata"]["name"] = release
            await call("POST", "/api/v1/namespaces/agents/pods", pod, dryRun="All")
            return deployment["metadata"]["generation"]

        strictest = {"pod-security.kubernetes.io/enforce": "restricted"}
        await call("POST", "/api/v1/namespaces", {"metadata": {"name": "agents", "labels": strictest}})
        for kind in ("PodMonitor", "PrometheusRule"):
            await call("POST", "/apis/apiextensions.k8s.io/v1/customresourcedefinitions", any_fields(kind))

        await install("turnstop-defaults", None)
        await install("turnstop-secrets", ALL_IN_SECRETS)
        assert await install("turnstop", EVERYTHING) == 1
        assert await install("turnstop", EVERYTHING | {"settings": {"max_turns": 7}}) == 1
        settings = await call("GET", "/api/v1/namespaces/agents/configmaps/turnstop")
        assert "max_turns: 7\n" in settings["data"]["turnstop.yaml"]

        # The sidecar manifests too, while there is a server to ask.
        for (kind, _), found in OBJECTS.items():
            group = "/api/v1" if found["apiVersion"] == "v1" else f"/apis/{found['apiVersion']}"
            await call("POST", f"{group}/namespaces/default/{kind.lower()}s", found, dryRun="All")
