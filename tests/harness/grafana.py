"""Evaluates the dashboards' queries in a Prometheus, filling in variables as Grafana does."""

import functools
import json
import math
import re
from collections.abc import Iterator
from typing import Any

from tests.harness.program import ROOT
from tests.harness.prometheus import Prometheus

DASHBOARDS = ROOT / "dashboards"
DASHBOARD_NAMES = ("cost", "serving", "cache")


class Dashboard:
    """A dashboard whose time range is the `seconds` that end at the Unix time `end`.

    A graph is reduced to its last point, with rates taken over the whole range. `chosen` has a list
    of values for each variable that is not set to All.
    """

    def __init__(
        self, name: str, prometheus: Prometheus, end: float, seconds: float, **chosen: list[str]
    ) -> None:
        self.prometheus, self.end, self.seconds, self.chosen = prometheus, end, seconds, chosen
        board = json.loads((DASHBOARDS / f"{name}.json").read_text())
        self.panels = {one["title"]: one for one in board["panels"] if one["type"] != "row"}
        self.variables = {one["name"]: one for one in board["templating"]["list"]}

    def _interpolate(self, text: str) -> str:
        def replace(found: re.Match[str]) -> str:
            if found[1] not in self.chosen:
                return self.variables[found[1]]["allValue"]
            escaped = (
                re.sub(r"[\\^$*+?.()|[\]{}/]", r"\\\g<0>", it) for it in self.chosen[found[1]]
            )
            return f"({'|'.join(escaped)})"

        text = text.replace("$__range_s", str(self.seconds))
        text = re.sub(r"\$__range|\$__rate_interval", f"{self.seconds * 1000:.0f}ms", text)
        return re.sub(r"\$\{(\w+):regex\}", replace, text)

    def options(self, name: str) -> set[str]:
        """Returns the values that a variable's menu offers."""
        variable = self.variables[name]
        ((selector, label),) = re.findall(r"^label_values\((.+), (\w+)\)$", variable["query"])
        match = {"match[]": self._interpolate(selector)}
        values = self.prometheus.get(f"label/{label}/values", **match)
        return {value for value in values if re.search(variable["regex"].strip("/"), value)}

    def _evaluate(self, target: dict[str, Any]) -> Iterator[tuple[str, float]]:
        def label(labels: dict[str, str], found: re.Match[str]) -> str:
            return labels.get(found[1], "")

        for row in self.prometheus.query(self._interpolate(target["expr"]), self.end):
            fill = functools.partial(label, row["metric"])
            yield re.sub(r"{{(\w+)}}", fill, target["legendFormat"]).strip(), float(row["value"][1])

    def __getitem__(self, title: str) -> dict[str, float]:
        """Returns the values of the panel with this title, by their legends."""
        rows = [row for target in self.panels[title]["targets"] for row in self._evaluate(target)]
        assert len(dict(rows)) == len(rows), f"legends repeat in {title}: {rows}"
        return dict(rows)

    def blanks(self) -> set[tuple[str, str]]:
        """Returns the title and legend of each query that gives nothing, NaN or an infinity."""

        def is_blank(target: dict[str, Any]) -> bool:
            values = [value for _, value in self._evaluate(target)]
            return not values or not all(map(math.isfinite, values))

        return {
            (title, target["legendFormat"])
            for title, panel in self.panels.items()
            for target in panel["targets"]
            if is_blank(target)
        }
