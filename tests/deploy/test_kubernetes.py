import re

import pytest

from tests.deploy.manifests import FILES, OBJECTS, PODS, main_container, sidecar, sidecar_environment, volume_at
from tests.deploy.parts import output_of, settings_in_force, tool

AGENTS = ["agent-task", "agent", "agent-pool"]
each_agent = pytest.mark.parametrize("name", AGENTS)


def settings_of(name, folder):
    return settings_in_force(sidecar_environment(name, folder), folder)


@pytest.mark.parametrize("version", ["1.29", "1.37"])  # the first with native sidecars on, and the newest
def test_the_manifests_fit_the_schemas(version):
    said = output_of(tool("kubernetes-validate"), "--strict", "--kubernetes-version", version, *FILES)
    # The PodMonitor is a custom resource, whose schema the validator lacks.
    assert said.count(" passed for resource ") == len(OBJECTS) - 1


@each_agent
def test_turnstop_is_a_native_sidecar_with_time_to_drain(name):
    container = sidecar(name)
    (port,) = container["ports"]
    assert container["restartPolicy"] == "Always"
    assert container["startupProbe"]["httpGet"] == {"path": "/readyz", "port": port["name"]}
    assert container["livenessProbe"]["httpGet"] == {"path": "/healthz", "port": port["name"]}
    assert PODS[name]["spec"]["terminationGracePeriodSeconds"] > 25


@pytest.mark.parametrize("name", PODS)
def test_every_container_is_confined(name):
    pod = PODS[name]["spec"]
    assert pod["securityContext"]["runAsNonRoot"] and not pod["automountServiceAccountToken"]
    assert pod["securityContext"]["seccompProfile"] == {"type": "RuntimeDefault"}
    for container in [*pod.get("initContainers", []), *pod["containers"]]:
        context = container["securityContext"]
        assert context["capabilities"] == {"drop": ["ALL"]} and context["allowPrivilegeEscalation"] is False
        assert container["name"] == "agent" or context["readOnlyRootFilesystem"]
        assert container["resources"]["requests"].keys() == {"cpu", "memory"}
        assert container["resources"]["limits"]["memory"]


@each_agent
def test_the_settings_are_valid_and_the_key_is_in_the_sidecar_alone(name, tmp_path):
    settings = settings_of(name, tmp_path)
    secrets = [variable["name"] for variable in sidecar(name)["env"] if "secretKeyRef" in variable.get("valueFrom", {})]
    assert settings["providers"]["anthropic"]["api_key_env"] in secrets
    agent = main_container(name)
    assert not agent.keys() & {"envFrom", "volumeMounts"}
    assert {variable["name"]: variable["value"] for variable in agent["env"]} == {
        "ANTHROPIC_BASE_URL": f"http://{settings['listen']}",
        "ANTHROPIC_API_KEY": "held-by-turnstop",
    }


def test_the_store_outlives_a_restart():
    assert "emptyDir" in volume_at("agent-task", "/var/lib/turnstop")
    assert PODS["agent-task"]["spec"]["restartPolicy"] == "OnFailure"
    claim = volume_at("agent", "/var/lib/turnstop")["persistentVolumeClaim"]["claimName"]
    assert ("PersistentVolumeClaim", claim) in OBJECTS


def test_the_pool_shares_its_store_through_the_valkey_service(tmp_path):
    host, port = re.fullmatch(r"redis://\S+@(\S+):(\d+)/0", settings_of("agent-pool", tmp_path)["store"]).groups()
    service = OBJECTS["Service", host]["spec"]
    assert service["ports"][0]["port"] == int(port)
    assert service["selector"] == PODS["turnstop-valkey"]["metadata"]["labels"]


def test_the_pod_monitor_finds_each_sidecar_and_nothing_else():
    monitor = OBJECTS["PodMonitor", "turnstop"]["spec"]
    wanted = monitor["selector"]["matchLabels"].items()
    assert {name for name, pod in PODS.items() if wanted <= pod["metadata"]["labels"].items()} == set(AGENTS)
    for name in AGENTS:
        assert sidecar(name)["ports"] == [{"name": monitor["podMetricsEndpoints"][0]["port"], "containerPort": 9787}]
        assert PODS[name]["metadata"]["labels"][monitor["jobLabel"]] == name
