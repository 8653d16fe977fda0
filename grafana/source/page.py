"""What the dashboards share: their variables, their links and their grid."""

from collections.abc import Mapping, Sequence
from itertools import count
from math import ceil

from grafana_foundation_sdk.builders import dashboard
from grafana_foundation_sdk.models import dashboard as model

from grafana.source.panels import DATASOURCE, Panel

GRID_WIDTH = 24
PANELS_PER_LINE = 3
TAGS = ["turnstop"]


def page(
    uid: str,
    title: str,
    description: str,
    figures: Sequence[Panel],
    rows: Mapping[str, Sequence[Panel]],
    *,
    by_team: bool = False,
) -> model.Dashboard:
    """The figures come first, then each titled row. The panels of a line share its width evenly."""
    links = dashboard.DashboardLink("turnstop").type(model.DashboardLinkType.DASHBOARDS).tags(TAGS)
    # The SDK's default hides the link in a menu, and its builder cannot unset that.
    links.build().placement = None  # type: ignore[assignment]
    board = (
        dashboard.Dashboard(f"turnstop: {title}")
        .uid(uid)
        .description(description)
        .tags(TAGS)
        .time("now-15m", "now")
        .refresh("10s")
        .tooltip(model.DashboardCursorSync.CROSSHAIR)
        .link(links.include_vars(True).keep_time(True))
        .with_variable(dashboard.DatasourceVariable("datasource").label("Data source").type("prometheus"))
        .with_variable(_variable("job", "turnstop_build_info"))
        .with_variable(_variable("instance", 'turnstop_build_info{job=~"$job"}'))
    )
    if by_team:
        # All must also match traffic that has no team.
        board.with_variable(_variable("team", 'turnstop_turns_total{job=~"$job", team!=""}').all_value(".*"))
    ids = count(1)

    def add_line(panels: Sequence[Panel]) -> None:
        for panel in panels:
            board.with_panel(panel.id(next(ids)).span(GRID_WIDTH // len(panels)))

    add_line(figures)
    for heading, panels in rows.items():
        board.with_row(dashboard.Row(heading).id(next(ids)))
        per_line = ceil(len(panels) / ceil(len(panels) / PANELS_PER_LINE))  # four make two lines of two
        for first in range(0, len(panels), per_line):
            add_line(panels[first : first + per_line])
    return board.build()


def _variable(label: str, series: str) -> dashboard.QueryVariable:
    return (
        dashboard.QueryVariable(label)
        .label(label.capitalize())
        .datasource(DATASOURCE)
        .query(f"label_values({series}, {label})")
        .refresh(model.VariableRefresh.ON_TIME_RANGE_CHANGED)
        .sort(model.VariableSort.ALPHABETICAL_ASC)
        .multi(True)
        .include_all(True)
        # Not the list of values, which grows with every pod and misses those that start after the page loads.
        .all_value(".+")
        .current(model.VariableOption(selected=True, text="All", value="$__all"))
    )
