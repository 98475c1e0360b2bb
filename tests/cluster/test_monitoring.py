"""The packaged chart ships the files of dashboards/."""

import pytest
import yaml

from tests.cluster.kube import CHART, Refused, helm, run
from tests.harness.program import ROOT

FILES = ROOT / "dashboards"


@pytest.fixture(scope="module")
def rendered():
    def render(kind, **values):
        text = helm("template", "other", CHART, "-n", "llm", "-f", "-", stdin=values)
        return [one for one in yaml.safe_load_all(text) if one and one["kind"] == kind]

    return render


def test_each_dashboard_is_a_config_map_for_the_sidecar(rendered):
    assert not rendered("ConfigMap")
    maps = rendered("ConfigMap", dashboards={"enabled": True})
    assert [one["data"] for one in maps] == [
        {f"rekindle-{name}.json": (FILES / f"{name}.json").read_text()}
        for name in ("cache", "cost", "serving")
    ]
    assert len({one["metadata"]["name"] for one in maps}) == 3
    for one in maps:
        assert one["metadata"]["labels"]["grafana_dashboard"] == "1"
        assert one["metadata"]["namespace"] == "llm"


def test_the_sidecars_settings(rendered):
    settings = {"namespace": "grafana", "annotations": {"grafana_folder": "LLM: 1"}}
    values = settings | {"enabled": True, "labels": {"board": "true"}}
    metadata = rendered("ConfigMap", dashboards=values)[0]["metadata"]
    assert metadata | settings == metadata and metadata["labels"]["board"] == "true"
    with pytest.raises(Refused, match="board"):
        rendered("ConfigMap", dashboards={"labels": {"board": 1}})


def test_the_rules_are_the_files_for_the_releases_namespaces(rendered, tmp_path):
    assert not rendered("PrometheusRule")
    (rule,) = rendered("PrometheusRule", prometheusRule={"enabled": True}, watchNamespaces=["team"])
    narrowed = (FILES / "rules.yaml").read_text().replace('=~".*"', '=~"llm|team"')
    assert rule["spec"] == yaml.safe_load(narrowed)
    (tmp_path / "rules.yaml").write_text(yaml.safe_dump(rule["spec"]))
    run("promtool", "check", "rules", tmp_path / "rules.yaml")


def test_agents_elsewhere_get_the_namespace_of_their_controllers(rendered):
    (monitor,) = rendered("PodMonitor", podMonitor={"enabled": True}, watchNamespaces=["team"])
    (endpoint,) = monitor["spec"]["podMetricsEndpoints"]
    assert endpoint["metricRelabelings"] == [{"targetLabel": "namespace", "replacement": "llm"}]


def test_the_scraper_presents_the_metrics_token(rendered):
    for given, secret in (("", "other-metrics-token"), ("ours", "ours")):
        values = {"podMonitor": {"enabled": True}, "metricsToken": {"existingSecret": given}}
        (endpoint,) = rendered("PodMonitor", **values)[0]["spec"]["podMetricsEndpoints"]
        assert endpoint["authorization"] == {"credentials": {"name": secret, "key": "token"}}
