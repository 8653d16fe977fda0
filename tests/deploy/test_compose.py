import json
from pathlib import Path
from urllib.parse import urlsplit

import pytest

from tests.deploy.parts import CONFIG, output_of, read_yaml, settings_in_force, tool
from tests.support.needs import ROOT

DEMO_PROXIES = ["demo-enforce", "demo-observe"]


def resolved(*flags):
    command = [tool("docker-compose"), "--file", CONFIG / "compose.yaml", *flags, "config", "--format", "json"]
    return json.loads(output_of(*command, env={}))


@pytest.fixture(scope="module")
def demo():
    return resolved("--profile", "demo")


def on_host(service, path):
    """The file in the clone that a container sees at `path`."""
    (mount,) = [mount for mount in service["volumes"] if Path(path).is_relative_to(mount["target"])]
    return Path(mount["source"], Path(path).relative_to(mount["target"]))


def test_without_the_profile_it_is_a_plain_proxy_for_the_real_providers(tmp_path):
    services = resolved()["services"]
    assert services.keys() == {"turnstop", "prometheus", "grafana"}
    settings = settings_in_force(services["turnstop"]["environment"], tmp_path)
    assert (settings["mode"], settings["listen"]) == ("enforce", "0.0.0.0:8787")
    assert settings["upstream"] in (None, "off")


def test_ports_are_published_on_loopback_only(demo):
    ports = [port for service in demo["services"].values() for port in service.get("ports", [])]
    assert {port["host_ip"] for port in ports} == {"127.0.0.1"}
    assert {port["published"] for port in ports} == {"8787", "9787", "9090", "3000"}


def test_the_demo_network_cannot_reach_the_internet(demo):
    assert demo["networks"]["demo"]["internal"]
    on_it = {name for name, service in demo["services"].items() if service["networks"].keys() == {"demo"}}
    assert on_it == {name for name, service in demo["services"].items() if service.get("profiles") == ["demo"]}
    assert on_it == {*DEMO_PROXIES, "demo-agents"}


@pytest.mark.parametrize("name", DEMO_PROXIES)
def test_the_demo_proxies_send_everything_to_the_scripted_provider(demo, name, tmp_path):
    service, agents = demo["services"][name], demo["services"]["demo-agents"]["command"]
    file = on_host(service, service["environment"]["TURNSTOP_CONFIG"])
    settings = settings_in_force(service["environment"] | {"TURNSTOP_CONFIG": str(file)}, tmp_path)
    upstream = urlsplit(settings["upstream"])
    assert f"demo-{settings['mode']}" == name
    assert upstream.hostname == "demo-agents" and f"--listen=0.0.0.0:{upstream.port}" in agents
    assert f"--admin-token={service['environment']['TURNSTOP_ADMIN_TOKEN']}" in agents
    assert f"--proxy http://{name}:8787 http://{name}:9787" in " ".join(agents)


def test_prometheus_scrapes_every_proxy(demo):
    prometheus = demo["services"]["prometheus"]
    plain, scripted = read_yaml(on_host(prometheus, prometheus["command"][0].partition("=")[2]))["scrape_configs"]
    assert plain["static_configs"] == [{"targets": ["turnstop:9787"]}]
    assert scripted["dns_sd_configs"][0]["names"] == DEMO_PROXIES
    assert prometheus["networks"].keys() == {"default", "demo"}


def test_grafana_is_provisioned(demo):
    grafana = demo["services"]["grafana"]
    (provider,) = read_yaml(on_host(grafana, "/etc/grafana/provisioning/dashboards/turnstop.yaml"))["providers"]
    (source,) = read_yaml(on_host(grafana, "/etc/grafana/provisioning/datasources/prometheus.yaml"))["datasources"]
    assert on_host(grafana, provider["options"]["path"]) == ROOT / "grafana/dashboards"
    assert on_host(grafana, grafana["environment"]["GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH"]).is_file()
    assert source["url"] == "http://prometheus:9090"
    scraping = read_yaml(CONFIG / "prometheus/prometheus.yaml")["global"]
    assert source["jsonData"]["timeInterval"] == scraping["scrape_interval"]
