import subprocess

import pytest
from ruamel.yaml import YAML

from tests.deploy.parts import CONFIG, alert_rules, output_of, system_tool

FOLDER = CONFIG / "prometheus"
each_alert = pytest.mark.parametrize("alert", alert_rules(), ids=lambda alert: alert["alert"])


def test_the_prometheus_settings_and_rules_are_valid():
    assert f"{len(alert_rules())} rules found" in output_of(
        system_tool("promtool"), "check", "config", FOLDER / "prometheus.yaml"
    )


def test_each_alert_fires_and_stays_quiet_when_it_should():
    assert "SUCCESS" in output_of(system_tool("promtool"), "test", "rules", FOLDER / "alerts.test.yaml")


@each_alert
@pytest.mark.parametrize(
    "fault", ["({}) unless on () vector(1)", '({}) or count by (job) ({{__name__=~"turnstop.+"}})']
)
def test_the_rule_tests_catch_an_alert_that_never_or_always_fires(alert, fault, tmp_path):
    rules = [rule | {"expr": fault.format(rule["expr"])} if rule == alert else rule for rule in alert_rules()]
    YAML().dump({"groups": [{"name": "faulty", "rules": rules}]}, tmp_path / "alerts.yaml")
    (tmp_path / "cases.yaml").write_text((FOLDER / "alerts.test.yaml").read_text())
    done = subprocess.run([system_tool("promtool"), "test", "rules", tmp_path / "cases.yaml"], capture_output=True)
    assert done.returncode == 1
    assert b"got:" in done.stderr and alert["alert"].encode() in done.stderr


@each_alert
def test_each_alert_says_what_to_do_and_is_in_the_docs(alert):
    assert alert["annotations"]["summary"] and alert["annotations"]["description"] and alert["labels"]["severity"]
    assert f"`{alert['alert']}`" in (CONFIG.parent / "docs/reference.md").read_text()
