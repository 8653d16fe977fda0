"""Three kinds of panel, so that both dashboards look alike. `queries` maps a legend to its PromQL."""

from collections.abc import Mapping
from string import ascii_uppercase
from typing import TypeVar

from grafana_foundation_sdk.builders import bargauge, common, dashboard, prometheus, stat, timeseries
from grafana_foundation_sdk.models import common as style
from grafana_foundation_sdk.models.dashboard import FieldColorModeId, Threshold, ThresholdsMode

Panel = stat.Panel | timeseries.Panel | bargauge.Panel
AnyPanel = TypeVar("AnyPanel", stat.Panel, timeseries.Panel, bargauge.Panel)
Colors = Mapping[float, str]  # the value from which each color applies

DATASOURCE = style.DataSourceRef(type_val="prometheus", uid="${datasource}")
NEAR_A_LIMIT: Colors = {0.8: "orange", 1: "red"}


def figure(title: str, description: str, unit: str, query: str, colors: Colors | None = None) -> stat.Panel:
    """One number, for the top of a dashboard."""
    return (
        _filled(stat.Panel(), title, description, unit, {title: query}, instant=True)
        .height(4)
        .graph_mode(style.BigValueGraphMode.NONE)
        .color_mode(style.BigValueColorMode.VALUE)
        .reduce_options(_last_value())
        .thresholds(_thresholds("text", colors))
        .no_value("none")
    )


def graph(
    title: str, description: str, unit: str, queries: Mapping[str, str], *, stacked: bool = False
) -> timeseries.Panel:
    legend = common.VizLegendOptions().show_legend(True).display_mode(style.LegendDisplayMode.LIST)
    return (
        _filled(timeseries.Panel(), title, description, unit, queries, instant=False)
        .min(0)
        .fill_opacity(40 if stacked else 8)
        .stacking(common.StackingConfig().mode(style.StackingMode.NORMAL if stacked else style.StackingMode.NONE))
        .legend(legend.placement(style.LegendPlacement.BOTTOM))
        .tooltip(common.VizTooltipOptions().mode(style.TooltipDisplayMode.MULTI).sort(style.SortOrder.DESCENDING))
    )


def bars(
    title: str, description: str, unit: str, queries: Mapping[str, str], colors: Colors | None = None
) -> bargauge.Panel:
    """One named bar per series."""
    panel = (
        _filled(bargauge.Panel(), title, description, unit, queries, instant=True)
        .min(0)
        .orientation(style.VizOrientation.HORIZONTAL)
        .display_mode(style.BarGaugeDisplayMode.BASIC)
        .value_mode(style.BarGaugeValueMode.TEXT)
        .show_unfilled(True)
        .reduce_options(_last_value())
        .thresholds(_thresholds("blue", colors))
        .no_value("none")
    )
    if len(queries) == 1:
        # Grafana leaves a lone bar unnamed unless it has a display name, which spells labels in another way.
        (legend,) = queries
        panel.display_name(legend.replace("{{", "${__field.labels.").replace("}}", "}"))
    return panel


def _filled(
    panel: AnyPanel, title: str, description: str, unit: str, queries: Mapping[str, str], *, instant: bool
) -> AnyPanel:
    for letter, (legend, expression) in zip(ascii_uppercase, queries.items(), strict=False):
        query = prometheus.Dataquery().ref_id(letter).datasource(DATASOURCE).expr(expression).legend_format(legend)
        panel.with_target(query.instant() if instant else query.range())
    coloring = dashboard.FieldColor().mode(FieldColorModeId.THRESHOLDS if instant else FieldColorModeId.PALETTE_CLASSIC)
    return (
        panel.title(title).description(description).unit(unit).datasource(DATASOURCE).color_scheme(coloring).height(8)
    )


def _last_value() -> common.ReduceDataOptions:
    return common.ReduceDataOptions().calcs(["lastNotNull"])


def _thresholds(base: str, colors: Colors | None) -> dashboard.ThresholdsConfig:
    steps = [Threshold(color=base), *(Threshold(value, color) for value, color in (colors or {}).items())]
    return dashboard.ThresholdsConfig().mode(ThresholdsMode.ABSOLUTE).steps(steps)
