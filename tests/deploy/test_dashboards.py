import json
import re

import pytest

from tests.deploy.parts import DASHBOARDS, output_of, panels, tool
from tests.support.needs import ROOT

each_dashboard = pytest.mark.parametrize("dashboard", DASHBOARDS.values(), ids=DASHBOARDS)


def test_the_committed_json_is_what_the_source_gives(tmp_path):
    output_of(tool("python"), "-m", "grafana.source", tmp_path, cwd=ROOT)
    fresh = {file.stem: json.loads(file.read_text()) for file in tmp_path.iterdir()}
    assert len(fresh) == 2
    assert fresh == DASHBOARDS, "stale: run `make dashboards`"


@each_dashboard
def test_a_dashboard_opens_with_a_row_of_figures(dashboard):
    assert {panel["type"] for panel in dashboard["panels"] if panel["gridPos"]["y"] == 0} == {"stat"}


@each_dashboard
def test_every_panel_has_a_title_a_unit_and_a_description(dashboard):
    for panel in panels(dashboard):
        assert panel["title"] and panel["description"] and panel["fieldConfig"]["defaults"]["unit"], panel


@each_dashboard
def test_panels_fill_the_grid_without_overlapping(dashboard):
    places = [panel["gridPos"] for panel in dashboard["panels"]]
    cells = [(p["y"] + row, p["x"] + column) for p in places for row in range(p["h"]) for column in range(p["w"])]
    assert sorted(cells) == [(row, column) for row in range(max(cells)[0] + 1) for column in range(24)]
    assert len({panel["id"] for panel in dashboard["panels"]}) == len(places)


@each_dashboard
def test_a_dashboard_is_not_tied_to_one_grafana(dashboard):
    assert not dashboard.keys() & {"__inputs", "__requires", "id"}
    datasource, *queried = dashboard["templating"]["list"]
    assert (datasource["name"], datasource["type"]) == ("datasource", "datasource")
    assert [variable["name"] for variable in queried] in (["job", "instance"], ["job", "instance", "team"])
    targets = [target for panel in panels(dashboard) for target in panel["targets"]]
    assert {user["datasource"]["uid"] for user in [*queried, *panels(dashboard), *targets]} == {"${datasource}"}


@each_dashboard
def test_every_query_follows_the_variables(dashboard):
    for query in (target["expr"] for panel in panels(dashboard) for target in panel["targets"]):
        assert set(re.findall(r"(?:turnstop|process)_\w+(.{0,35})", query)) == {'{job=~"$job", instance=~"$instance"'}
        assert set(re.findall(r"\brate\(.*?\[(.*?)]", query)) <= {"$__rate_interval"}


def test_the_team_variable_narrows_spending_and_its_default_keeps_traffic_with_no_team():
    dashboard = DASHBOARDS["turnstop-agents"]
    assert re.fullmatch(dashboard["templating"]["list"][-1]["allValue"], "")
    queries = " ".join(target["expr"] for panel in panels(dashboard) for target in panel["targets"])
    # Only `in_use` may leave the team out: it hides idle series, and changes no value.
    selectors = re.findall(r"(?:rate|increase)\(turnstop_(?:cost_usd|tokens|stops)_total{(.*?)}", queries)
    assert selectors and all('team=~"$team"' in selector for selector in selectors)
