"""The Kubernetes manifests, and as much of a kubelet's work as it takes to start their containers here."""

import re

from ruamel.yaml import YAML

from tests.deploy.parts import CONFIG

FILES = sorted(CONFIG.glob("kubernetes/**/*.yaml"))
OBJECTS = {
    (found["kind"], found["metadata"]["name"]): found for file in FILES for found in YAML(typ="safe").load_all(file)
}
PODS = {name: found["spec"]["template"] for (_, name), found in OBJECTS.items() if "template" in found.get("spec", {})}
POD_NAME = "agent-task-x7k2p"
SECRETS = {("turnstop", "provider-api-key"): "the-held-key", ("turnstop-valkey", "password"): "7f3a90c1"}


def sidecar(name):
    (container,) = PODS[name]["spec"]["initContainers"]
    return container


def main_container(name):
    (container,) = PODS[name]["spec"]["containers"]
    return container


def volume_at(name, path):
    (mount,) = [mount for mount in sidecar(name)["volumeMounts"] if mount["mountPath"] == path]
    (volume,) = [volume for volume in PODS[name]["spec"]["volumes"] if volume["name"] == mount["name"]]
    return volume


def expanded(text, environment):
    return re.sub(r"\$\((\w+)\)", lambda match: environment[match[1]], text)


def environment_of(container):
    environment = {}
    for variable in container["env"]:
        match variable:
            case {"valueFrom": {"secretKeyRef": secret}}:
                value = SECRETS[secret["name"], secret["key"]]
            case {"valueFrom": {"fieldRef": {"fieldPath": "metadata.name"}}}:
                value = POD_NAME
            case _:
                value = expanded(variable["value"], environment)
        environment[variable["name"]] = value
    return environment


def sidecar_environment(name, folder):
    """With its ConfigMap mounted in `folder`."""
    for file, text in OBJECTS["ConfigMap", volume_at(name, "/etc/turnstop")["configMap"]["name"]]["data"].items():
        (folder / file).write_text(text)
    return {key: value.replace("/etc/turnstop", str(folder)) for key, value in environment_of(sidecar(name)).items()}
