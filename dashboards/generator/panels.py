"""The kinds of panel, and the frame that all dashboards have."""

import itertools
from collections.abc import Mapping, Sequence
from typing import TypeVar

from grafana_foundation_sdk.builders import (
    bargauge,
    common,
    dashboard,
    prometheus,
    stat,
    timeseries,
)
from grafana_foundation_sdk.models import common as options
from grafana_foundation_sdk.models import dashboard as model

from .promql import VARIABLES, chosen

SOURCE = model.DataSourceRef(type_val="prometheus", uid="${datasource}")
TAG = "rekindle"
GRID_WIDTH = 24

Queries = Mapping[str, str]  # From a legend to its PromQL.
Panel = stat.Panel | bargauge.Panel | timeseries.Panel
Kind = TypeVar("Kind", stat.Panel, bargauge.Panel, timeseries.Panel)


def _fill(panel: Kind, title: str, description: str, unit: str, queries: Queries) -> Kind:
    for number, (legend, expression) in enumerate(queries.items()):
        query = prometheus.Dataquery().expr(expression).legend_format(legend)
        query.ref_id(chr(ord("A") + number)).datasource(SOURCE)
        panel.with_target(query.range() if isinstance(panel, timeseries.Panel) else query.instant())
    # Grafana's default turns any value over 80 red.
    colours = dashboard.FieldColor().mode(model.FieldColorModeId.PALETTE_CLASSIC)
    panel.title(title).description(description).unit(unit).datasource(SOURCE)
    return panel.color_scheme(colours).min(0)


def _last_value() -> common.ReduceDataOptions:
    return common.ReduceDataOptions().calcs(["lastNotNull"])


def figures(title: str, description: str, unit: str, queries: Queries) -> stat.Panel:
    panel = _fill(stat.Panel(), title, description, unit, queries).height(5)
    panel.reduce_options(_last_value()).text_mode(options.BigValueTextMode.VALUE_AND_NAME)
    return panel.graph_mode(options.BigValueGraphMode.NONE).color_mode(
        options.BigValueColorMode.NONE
    )


def bars(title: str, description: str, unit: str, queries: Queries) -> bargauge.Panel:
    panel = _fill(bargauge.Panel(), title, description, unit, queries).height(8)
    panel.reduce_options(_last_value()).orientation(options.VizOrientation.HORIZONTAL)
    return panel.display_mode(options.BarGaugeDisplayMode.BASIC)


def graph(title: str, description: str, unit: str, queries: Queries) -> timeseries.Panel:
    panel = _fill(timeseries.Panel(), title, description, unit, queries).height(8)
    legend = common.VizLegendOptions().show_legend(True).placement(options.LegendPlacement.BOTTOM)
    panel.legend(legend.display_mode(options.LegendDisplayMode.LIST))
    return panel.tooltip(common.VizTooltipOptions().mode(options.TooltipDisplayMode.MULTI))


def stack(title: str, description: str, unit: str, queries: Queries) -> timeseries.Panel:
    stacking = common.StackingConfig().mode(options.StackingMode.NORMAL)
    return graph(title, description, unit, queries).stacking(stacking).fill_opacity(40)


def _variable(name: str) -> dashboard.QueryVariable:
    earlier = ", ".join(map(chosen, VARIABLES[: VARIABLES.index(name)]))
    names = '__name__=~"rekindle_ready_engines|rekindle_requests_running"'
    return (
        dashboard.QueryVariable(name)
        .label(name.capitalize())
        .datasource(SOURCE)
        .query(f"label_values({{{', '.join(filter(None, [names, earlier]))}}}, {name})")
        # A backtick would end the raw string that `chosen` writes. So the menu leaves out names
        # that have one, and only All selects them.
        .regex("/^([^`]+)$/")
        .allow_custom_value(False)
        .refresh(model.VariableRefresh.ON_TIME_RANGE_CHANGED)
        .sort(model.VariableSort.ALPHABETICAL_ASC)
        .multi(True)
        .include_all(True)
        # This also matches series that lack the label.
        .all_value(".*")
        .current(model.VariableOption(text="All", value="$__all"))
    )


def board(
    name: str, title: str, since: str, sections: Mapping[str, Sequence[Sequence[Panel]]]
) -> model.Dashboard:
    """Builds a dashboard. Each section is a list of lines, whose panels share the width."""
    others = dashboard.DashboardLink("Rekindle").type(model.DashboardLinkType.DASHBOARDS)
    built = (
        dashboard.Dashboard(f"Rekindle: {title}")
        .uid(f"rekindle-{name}")
        .tags([TAG])
        .time(f"now-{since}", "now")
        .refresh("1m")
        .tooltip(model.DashboardCursorSync.CROSSHAIR)
        .link(others.tags([TAG]).include_vars(True).keep_time(True))
        .with_variable(
            dashboard.DatasourceVariable("datasource").label("Data source").type("prometheus")
        )
    )
    for variable in VARIABLES:
        built.with_variable(_variable(variable))
    ids = itertools.count(1)
    for heading, lines in sections.items():
        built.with_row(dashboard.Row(heading).id(next(ids)))
        for line in lines:
            for panel in line:
                built.with_panel(panel.id(next(ids)).span(GRID_WIDTH // len(line)))
    return built.build()
