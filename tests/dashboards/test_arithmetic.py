"""The dashboards over an hour of made-up series, for which every figure is known exactly.

They include what a test machine cannot give: Kubernetes, NVML, and pools with different prices.
"""

import json
import subprocess
import time

import pytest
from pytest import approx

from tests.harness.grafana import Dashboard
from tests.harness.prometheus import Prometheus

HOUR = 3600
END = int(time.time()) // 7200 * 7200 - 600
ODD = """a.b|c" or 'x' \\d{2} $1 <b>"""


def agent(instance, pool, model, dollars, seconds, tokens, saved=(), gpu_busy=None, tenant="ann"):
    """Yields each series' name, labels and value. A counter's value is its increase in an hour."""
    own = {"namespace": "llm", "instance": instance, "pool": pool, "model": model}
    yield "priced", own, int(any(dollars.values()))
    yield "requests_running", own, 1
    for component in ("gpu", "node", "host", "nvme", "shared", "electricity"):
        yield "cost_dollars_total", own | {"component": component}, dollars.get(component, 0)
    for use, value in zip(("prefill", "restore", "decode", "idle"), seconds, strict=True):
        user = {"use": use, "tenant": "" if use == "idle" else tenant}
        yield "device_seconds_total", own | user, value
    for source, value in zip(("computed", "nvme"), tokens, strict=False):
        yield "prompt_tokens_total", own | {"tenant": tenant, "source": source}, value
    yield "output_tokens_total", own | {"tenant": tenant}, tokens[2]
    for tier in ("nvme", "shared"):
        yield "prefill_saved_seconds_total", own | {"tier": tier}, dict(saved).get(tier, 0)
    method = "estimated" if gpu_busy is None else "measured"
    yield "energy_joules_total", own | {"component": "gpu", "method": method}, 3e6
    yield "energy_joules_total", own | {"component": "node", "method": "estimated"}, 1e6
    if gpu_busy is not None:
        yield "gpu_busy_seconds_total", own, gpu_busy


def without_tenants(series):
    """Yields the series as a scrape without the metrics token gets them."""
    for name, labels, value in series:
        yield name, {label: text for label, text in labels.items() if label != "tenant"}, value


def link(instance, source, target, size, busy_s, operations_s, peak):
    own = {"namespace": "llm", "instance": instance, "pool": "dear", "model": "big"}
    own |= {"from": source, "to": target}
    yield "transfer_bytes_total", own, size
    yield "transfer_seconds_total", own, busy_s
    yield "transfer_operation_seconds_total", own, operations_s
    yield "transfer_peak_bytes_per_second", own, peak


def controller(instance, leads):
    own = {"namespace": "llm", "instance": instance}
    for pool, model, agents, shared in (("dear", "big", 2, 3), ("asleep", "rare", 0, 5)):
        pool = own | {"pool": pool, "model": model}
        yield "ready_engines", pool, agents
        yield "desired_agents", pool, 2 * agents
        yield "cost_dollars_total", pool | {"component": "shared"}, shared * leads


def everything():
    # A device-second costs 0.01 in `dear`, and 0.001 in `cheap`.
    dear = {"gpu": 30, "node": 4, "electricity": 2, "host": 1, "nvme": 2}
    for name, tenant, cached in (("a", "ann", 9e6), ("b", ODD, 3e6)):
        use = (1000, 100, 2000, 500), (1e6, cached, 1e5), {"nvme": 600, "shared": 50}
        yield from agent(name, "dear", "big", dear, *use, gpu_busy=2700, tenant=tenant)
    cheap = {"gpu": 3.6, "nvme": 4}
    use = (2000, 0, 1000, 600), (8e6, 8e6, 8e5), {"nvme": 1000}
    yield from without_tenants(agent("c", "cheap", ODD, cheap, *use))
    yield from agent("d", "free", "back`tick", {}, (900, 90, 900, 1710), (9e6, 9e6, 9e5))
    yield from controller("x", leads=True)
    yield from controller("y", leads=False)
    yield from link("a", "nvme", "host", 9 * HOUR, 900, 2 * HOUR, 70)
    yield from link("b", "nvme", "host", 3 * HOUR, 360, HOUR, 80)
    yield from link("a", "host", "nvme", 4 * HOUR, 1800, 1800, 50)


@pytest.fixture(scope="module")
def show(tmp_path_factory):
    folder = tmp_path_factory.mktemp("prometheus")
    lines = []
    for name, labels, value in sorted(everything(), key=lambda series: series[0]):
        pairs = ",".join(f"{label}={json.dumps(text)}" for label, text in labels.items())
        for minute in range(70):
            sample = value * minute / 60 if name.endswith("_total") else value
            lines.append(f"rekindle_{name}{{{pairs}}} {sample} {END + 60 * (minute - 69)}\n")
    (folder / "series").write_text("".join(lines) + "# EOF\n")
    backfill = ["promtool", "tsdb", "create-blocks-from", "openmetrics", "series", "tsdb"]
    subprocess.run(backfill, cwd=folder, check=True)
    with Prometheus(folder) as prometheus:
        yield lambda name, **chosen: Dashboard(name, prometheus, END, HOUR, **chosen)


def test_each_pool_has_its_own_price_and_the_parts_add_up(show):
    cost = show("cost")
    total = 2 * 39 + 3 + 7.6 + 5
    assert cost["Cost"] == approx({"Total": total})
    uses = {"Misses": 20 + 2, "Hits": 2 + 9 + 4 + 5, "Output": 40 + 1, "Idle": 10 + 0.6}
    tenants = {
        "ann": 31 + 9 * 3 / 4,
        "All tenants: no metrics token": 3 + 4,
        ODD: 31 + 9 / 4,
        "No tenant: idle": 10.6,
        "No tenant: tiers without hits": 5,
    }
    assert cost["Cost by use"] == approx(uses)
    assert cost["Cost by tenant"] == approx(tenants)
    for parts in ("Cost by use", "Cost by tenant", "Cost by component", "Cost an hour"):
        assert sum(cost[parts].values()) == approx(total)

    # The free pool's tokens are in none of these.
    per_million = {"Input, miss": 22 / 10, "Input, hit": 20 / 20, "Output": 41 / 1}
    assert cost["Cost of a million tokens"] == approx(per_million)
    assert cost["Cost of a million tokens over time"] == approx(per_million)
    assert cost["Tokens per dollar"] == approx({"Input": 30e6 / total, "Output": 1e6 / total})
    assert 0 < cost["Prices"]["Prices"] < 1


def test_what_the_tiers_save(show):
    cost = show("cost")
    assert cost["Prefill time saved"] == approx({"nvme": 2200, "shared": 100})
    assert cost["Saved against cost"] == approx(
        {"nvme saved": 12 + 1, "nvme cost": 8, "shared saved": 1, "shared cost": 8, "host cost": 2}
    )
    assert cost["Saved for each dollar"] == approx({"nvme": 13 / 8, "shared": 1 / 8})


def test_without_prices_it_says_so_and_shows_device_time(show):
    cost = show("cost", pool=["free"])
    assert cost["Prices"] == {"Prices": 0}
    words = cost.panels["Prices"]["fieldConfig"]["defaults"]["mappings"][0]["options"]
    assert "None set" in words["0"]["text"]
    for title, panel in cost.panels.items():
        settings = panel["fieldConfig"]["defaults"]
        if settings["unit"] == "currencyUSD" or title == "Tokens per dollar":
            assert cost[title] == {} and "No prices" in settings["noValue"], title
        else:
            assert cost[title], title
    assert cost["Device time for a million tokens"] == approx(
        {"Input, miss": 100, "Input, hit": 10, "Output": 1000}
    )
    assert cost["Device time by tenant"] == approx({"ann": 1890, "No tenant: idle": 1710})


def test_estimates_are_marked(show):
    cost = show("cost", pool=["dear"])
    assert cost["Power"] == approx({"gpu (measured)": 6e6 / HOUR, "node (estimated)": 2e6 / HOUR})
    assert cost["Energy that is estimated"] == approx({"Estimated": 0.25})
    assert cost["Tokens per joule (estimate)"] == approx({"Input": 14 / 8, "Output": 0.2 / 8})


def test_nvml_is_preferred_and_controllers_count_once(show):
    serving = show("serving", pool=["dear", "free"])
    assert serving["Device utilisation"] == approx(
        {"llm dear big (NVML)": 0.75, "llm free back`tick (device time)": 0.5}
    )
    serving = show("serving", pool=["dear"])
    assert serving["Agents"] == {"llm dear big running": 2, "llm dear big desired": 4}
    assert serving["Ready engines"] == {"llm dear big": 2}


def test_storage_traffic(show):
    cache = show("cache")
    read, write = "nvme to host", "host to nvme"
    assert cache["Throughput"] == approx({read: 12, write: 4})
    assert cache["Read share"] == approx({"nvme": 0.75})
    assert cache["Written a day"] == approx({"nvme": 4 * 24 * HOUR})
    assert cache["Headroom"] == approx({read: 4, write: 2})
    assert cache["Time busy"] == approx({read: 0.25, write: 0.5})
    assert cache["Operations in flight"] == approx({read: 2, write: 0.5})
    assert cache["Peak against mean"] == approx(
        {f"{read} peak": 80, f"{read} mean": 9, f"{write} peak": 50, f"{write} mean": 4}
    )


def test_variables_narrow_every_panel_and_names_stay_text(show):
    assert show("cost").options("namespace") == {"llm"}
    assert show("cost").options("model") == {"big", "rare", ODD}
    assert show("cost", pool=["cheap"]).options("model") == {ODD}
    assert show("cost", model=[ODD])["Cost"] == approx({"Total": 7.6})
    assert show("cost", model=[ODD, "rare"])["Cost"] == approx({"Total": 12.6})
    for name in ("cost", "serving", "cache"):
        for variable in ("namespace", "pool", "model"):
            board = show(name, **{variable: [".*"]})
            assert not [title for title in board.panels if board[title]]
