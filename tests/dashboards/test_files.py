"""The dashboards' JSON and the rules, without a server."""

import json
import re
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from tests.harness.program import ROOT

RULES = ROOT / "dashboards/rules.yaml"
UNIT_TESTS = Path(__file__).with_name("alerts.yaml")
BOARDS = sorted((ROOT / "dashboards").glob("*.json"))


def rules():
    return [
        rule for group in yaml.safe_load(RULES.read_text())["groups"] for rule in group["rules"]
    ]


def alerts():
    return {rule["alert"]: rule for rule in rules() if "alert" in rule}


def test_the_json_is_current(tmp_path):
    subprocess.run([sys.executable, "-m", "dashboards.generator", tmp_path], cwd=ROOT, check=True)
    built = {file.name: file.read_text() for file in tmp_path.iterdir()}
    is_current = built == {file.name: file.read_text() for file in BOARDS}
    assert is_current, "run scripts/dashboards"


@pytest.mark.parametrize("file", BOARDS, ids=lambda file: file.stem)
def test_panels_are_described_and_follow_the_data_source(file):
    board = json.loads(file.read_text())
    titles, cells = [], []
    for panel in board["panels"]:
        x, y, width, height = (panel["gridPos"][key] for key in "xywh")
        assert x + width <= 24
        cells += [(x + i, y + j) for i in range(width) for j in range(height)]
        if panel["type"] == "row":
            continue
        titles.append(panel["title"])
        assert panel["description"] and panel["fieldConfig"]["defaults"]["unit"]
        assert {one["datasource"]["uid"] for one in [panel, *panel["targets"]]} == {"${datasource}"}
    assert len(set(titles)) == len(titles) and len(set(cells)) == len(cells)


@pytest.mark.parametrize(
    "words",
    [("check", "rules", "--lint-fatal", RULES), ("test", "rules", UNIT_TESTS)],
    ids=lambda words: words[0],
)
def test_promtool_passes(words):
    subprocess.run(["promtool", *words], check=True)


def test_each_alert_is_tested_both_firing_and_not():
    tests = yaml.safe_load(UNIT_TESTS.read_text())["tests"]
    cases = [case for test in tests for case in test["alert_rule_test"]]
    assert {(case["alertname"], bool(case["exp_alerts"])) for case in cases} == {
        (name, fires) for name in alerts() for fires in (True, False)
    }


def test_each_alert_has_a_runbook():
    page = "docs/operate/monitoring.md"
    headings = re.findall(r"^### (Rekindle\w+)$", (ROOT / page).read_text(), re.MULTILINE)
    assert {name: rule["annotations"]["runbook"] for name, rule in alerts().items()} == {
        name: f"{page}#{name.lower()}" for name in headings
    }


def test_every_selector_has_the_matcher_that_the_chart_narrows():
    for rule in rules():
        assert not re.findall(r'rekindle_[\w:]++(?!{namespace=~"\.\*")', rule["expr"]), rule
