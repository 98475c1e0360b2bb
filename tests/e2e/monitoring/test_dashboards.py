"""The dashboards, over a real Prometheus that scrapes real traffic."""

import collections
import itertools
import json
import re
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

from pytest import approx

from tests.harness.completions import ask, random_prompt
from tests.harness.grafana import DASHBOARD_NAMES, DASHBOARDS, Dashboard
from tests.harness.prometheus import Prometheus
from tests.harness.waiting import wait_for
from tests.harness.web import http

MODEL = 'tiny "v1.0" (a|b)\\'
TENANTS = {"search": "key-1", 'o"neil\\ {x=~".*"}': "key-2"}
SCRAPE_S = 0.2
# The tolerance covers two errors. PromQL's increase() extrapolates by up to one scrape interval at
# each end, which is 2% of the shortest window. And an agent updates its counters once a second, so
# the last scrape of the killed agent may see half of an update, which is under 3% of the total.
SHORTEST_WINDOW_S = 20
TOLERANCE = 0.05

KIB, MIB, TIB, MONTH_S = 2**10, 2**20, 2**40, 730 * 3600
SIZES = {"host": 256 * KIB, "nvme": 64 * MIB, "shared": 32 * MIB}
# These prices make each of the tiny tiers a noticeable part of the total cost.
TIB_MONTH = {"host": 4e9, "nvme": 2e7, "shared": 7e7}
WATTS = {"gpu-idle": 600, "gpu-busy": 600, "node": 400, "host-tib": 0, "nvme-tib": 0}
GPU_HOUR, BUY_NODE, KWH = 3.6, 40_000, 2
FLAGS = [
    *("--served-model-name", MODEL, "--device-cache", "256Ki", "--slo-ttft", "20s"),
    *("--price-gpu-hour", GPU_HOUR, "--buy-node", BUY_NODE, "--price-kwh", KWH),
    *(f"--{tier}-cache={size}" for tier, size in SIZES.items()),
    *(f"--price-{tier}-tib-month={price}" for tier, price in TIB_MONTH.items()),
    *(f"--watts-{part}={watts}" for part, watts in WATTS.items()),
]
DOLLARS_A_SECOND = {
    "gpu": GPU_HOUR / 3600,
    "node": BUY_NODE / (36 * MONTH_S),
    "electricity": KWH / 3600,  # An agent draws a kilowatt.
    **{tier: size / TIB * TIB_MONTH[tier] / MONTH_S for tier, size in SIZES.items()},
}


class Traffic:
    """Runs conversations of three turns, and adds up the token counts in their responses."""

    def __init__(self, controllers):
        self.controllers = controllers
        self.seeds = itertools.count()
        self.tokens = collections.Counter()
        self.cached = collections.Counter()
        self.requests = collections.Counter()

    def _ask(self, seed, turn):
        tenant = list(TENANTS)[seed % 3 == 0]
        client = self.controllers[(seed + turn) % 2].client_with(TENANTS[tenant])
        prompt = random_prompt(200 * turn, seed)
        return tenant, len(prompt), ask(client, prompt, model=MODEL)

    def run_on_both_agents(self):
        agents = set()

        def converse():
            seeds = list(itertools.islice(self.seeds, 18))
            with ThreadPoolExecutor(4) as pool:
                for turn in (1, 2, 3):
                    for tenant, size, answer in pool.map(self._ask, seeds, [turn] * len(seeds)):
                        computed, output = size - answer.cached, answer.output_tokens
                        self.tokens.update(computed=computed, cached=answer.cached, output=output)
                        self.cached[tenant] += answer.cached
                        self.requests[tenant] += 1
                        agents.add(answer.agent)
            return len(agents) == 2

        wait_for(converse, "both agents to serve")


def wait_until_scraped(prometheus, agents):
    """Waits until Prometheus has everything that the agents have done so far, for each tenant."""
    for agent in agents:
        counted_s = agent.metric("rekindle_device_seconds_total")
        own = f'rekindle_device_seconds_total{{instance="{agent.address}"}}'
        # An agent updates its counters once a second, and one update may be under way.
        query = f"sum({own}) > {counted_s + 1.5} and count(count by (tenant) ({own})) > 2"
        wait_for(lambda query=query: prometheus.values(query), "a scrape")


def steady_moment(prometheus):
    """Returns a time around which all four processes were scraped and no counter was updated."""

    def find():
        moment, window = round(time.time() - 2 * SCRAPE_S, 3), f"[{2000 * SCRAPE_S:.0f}ms]"
        counters = ("rekindle_cost_dollars_total", "rekindle_device_seconds_total")
        query = f"count(sum_over_time(up{window}) >= 2) == 4" + "".join(
            f" and sum(changes({counter}{window})) == 0" for counter in counters
        )
        return prometheus.values(query, moment + SCRAPE_S) and moment

    return wait_for(find, "steady scrapes")


def gains(prometheus, counter, start, end, by):
    """Returns a counter's increase, without extrapolation, for each value of the label `by`."""
    sums = collections.Counter()
    for row in prometheus.query(f"{counter}[{(end - start) * 1000:.0f}ms]", end):
        samples = [float(value) for _, value in row["values"]]
        steps = (new - old if new >= old else new for old, new in itertools.pairwise(samples))
        sums[row["metric"].get(by, "")] += sum(steps)
    return sums


def check_page(process):
    page = process.get("/metrics")
    lint = subprocess.run(
        ["promtool", "check", "metrics"], input=page, capture_output=True, text=True
    )
    complaints = (lint.stdout + lint.stderr).splitlines()
    allowed = r"vllm:\w+ metric names should not contain ':'"
    assert not [line for line in complaints if not re.fullmatch(allowed, line)]
    assert bool(lint.returncode) == ("\nvllm:" in page)


def check_cost(cost, traffic, gained, holder):
    """Works out each panel from the agents' device time, the prices and the clients' tokens."""

    def near(expected):
        return approx(expected, rel=TOLERANCE, abs=1e-12)

    seconds = "rekindle_device_seconds_total"
    uses, tenants = gained(seconds, "use"), gained(seconds, "tenant")
    dollars = {part: rate * uses.total() for part, rate in DOLLARS_A_SECOND.items()}
    dollars["shared"] = DOLLARS_A_SECOND["shared"] * gained(seconds, "instance")[holder.address]
    total, storage = sum(dollars.values()), sum(dollars[tier] for tier in SIZES)
    price = sum(DOLLARS_A_SECOND[part] for part in ("gpu", "node", "electricity"))
    computed, cached, output = (traffic.tokens[kind] for kind in ("computed", "cached", "output"))

    assert cost["Prices"] == {"Prices": 1}
    assert cost["Cost"] == near({"Total": total})
    assert cost["Cost by component"] == near(dollars)
    assert cost["Cost an hour"] == near({it: dollars[it] * 3600 / cost.seconds for it in dollars})
    by_use = {
        "Misses": uses["prefill"] * price,
        "Hits": uses["restore"] * price + storage,
        "Output": uses["decode"] * price,
        "Idle": uses["idle"] * price,
    }
    assert cost["Cost by use"] == near(by_use)
    by_tenant = {it: tenants[it] * price + storage * traffic.cached[it] / cached for it in TENANTS}
    assert cost["Cost by tenant"] == near(
        by_tenant | {"No tenant: idle": by_use["Idle"], "No tenant: tiers without hits": 0}
    )
    for parts in ("Cost by use", "Cost by tenant"):
        assert sum(cost[parts].values()) == approx(cost["Cost"]["Total"])
    assert cost["Cost of a million tokens"] == near(
        {
            "Input, miss": 1e6 * by_use["Misses"] / computed,
            "Input, hit": 1e6 * by_use["Hits"] / cached,
            "Output": 1e6 * by_use["Output"] / output,
        }
    )
    for title, spent in (
        ("Tokens per dollar", total),
        ("Tokens per joule (estimate)", 1000 * uses.total()),
    ):
        assert cost[title] == near({"Input": (computed + cached) / spent, "Output": output / spent})
    assert cost["Energy that is estimated"] == {"Estimated": approx(1)}

    saved = gained("rekindle_prefill_saved_seconds_total", "tier")
    assert saved.total() > 0
    assert cost["Saved against cost"] == near(
        {f"{tier} saved": value * price for tier, value in saved.items()}
        | {f"{tier} cost": dollars[tier] for tier in SIZES}
    )
    assert cost["Saved for each dollar"] == near(
        {it: saved[it] * price / dollars[it] for it in SIZES}
    )


def test_every_panel_has_data_and_the_cost_is_right(cluster, tiny_model, tmp_path):
    keys = tmp_path / "keys.yaml"
    keys.write_text(json.dumps(TENANTS))

    def start_agent(name, *flags):
        folders = ("--shared-dir", tmp_path / "shared", "--nvme-dir", tmp_path / name)
        return cluster.agent(tiny_model, *FLAGS, *folders, *flags)

    holder = start_agent("holder")
    wait_for(lambda: holder.metric("rekindle_cache_capacity_bytes", tier="shared"), "the lease")
    other = start_agent("other")
    controllers = [cluster.controller([holder, other], "--api-keys", keys) for _ in range(2)]
    traffic = Traffic(controllers)
    targets = [one.address for one in (holder, other, *controllers)]

    with Prometheus(tmp_path, targets, SCRAPE_S, [DASHBOARDS / "rules.yaml"]) as prometheus:
        wait_until_scraped(prometheus, [holder, other])
        start = steady_moment(prometheus)
        traffic.run_on_both_agents()
        unknown = {"model": "unknown", "prompt": "Hi"}
        assert http(f"{controllers[0].url}/v1/completions", unknown, TENANTS["search"])[0] == 404
        wait_until_scraped(prometheus, [holder, other])

        other.kill()
        killed = time.time()
        next((tmp_path / "other").rglob("*.kv")).write_text("torn, so that there is a cache error")
        ports = ("--port", other.port, "--cluster-port", other.cluster_port)
        other = start_agent("other", *ports)
        absence_s = time.time() - killed
        for controller in controllers:
            controller.wait_for_engines(2)
        fresh = f'resets(rekindle_device_seconds_total{{instance="{other.address}"}}[5m]) > 0'
        wait_for(lambda: prometheus.values(fresh), "the restart to be seen")
        wait_until_scraped(prometheus, [other])
        traffic.run_on_both_agents()
        wait_until_scraped(prometheus, [holder, other])

        for process in (holder, controllers[0]):
            check_page(process)
        time.sleep(max(0, start + SHORTEST_WINDOW_S + 1 - time.time()))
        end = steady_moment(prometheus)

        def show(name, **chosen):
            return Dashboard(name, prometheus, end, end - start, **chosen)

        def gained(counter, by):
            return gains(prometheus, counter, start, end, by)

        # These two need NVML and Kubernetes, so tests/dashboards/test_arithmetic.py checks them.
        pool = "{{namespace}} {{pool}} {{model}}"
        assert set().union(*(show(name, model=[MODEL]).blanks() for name in DASHBOARD_NAMES)) == {
            ("Device utilisation", f"{pool} (NVML)"),
            ("Agents", f"{pool} desired"),
        }
        assert show("cost").options("model") == {MODEL}

        # An agent's uptime is known only to its last update, and a busy machine can delay that.
        uptime_s = gained("rekindle_device_seconds_total", "use").total()
        assert -absence_s - 6 < uptime_s - 2 * (end - start) < 4
        check_cost(show("cost"), traffic, gained, holder)

        serving = show("serving", model=[MODEL])
        assert serving["Ready engines"] == {f"default {MODEL}": 2}
        rates = {tenant: count / (end - start) for tenant, count in traffic.requests.items()}
        assert serving["Requests by tenant"] == approx(rates, rel=TOLERANCE)
        assert set(serving["Requests by status"]) == {"200"}
        assert set(show("serving")["Requests by status"]) == {"200", "404"}
        share = traffic.tokens["cached"] / (traffic.tokens["cached"] + traffic.tokens["computed"])
        assert show("cache")["Hit rate"] == {"Hit rate": approx(share, rel=TOLERANCE)}

        (group,) = prometheus.get("rules")["groups"]
        for rule in group["rules"]:
            assert rule["health"] == "ok", rule
            for name in re.findall(r"[\w:]*rekindle_[\w:]+", rule["name"] + " " + rule["query"]):
                assert name == "rekindle_desired_agents" or prometheus.values(name, end), name


def test_one_server_without_prices_shows_device_time(start_server, tiny_model, tmp_path):
    server = start_server(model=tiny_model)
    with Prometheus(tmp_path, [server.address], SCRAPE_S) as prometheus:
        wait_for(lambda: prometheus.values("up == 1"), "a scrape")
        ask(server.client, random_prompt(200, 1))
        wait_for(lambda: prometheus.values('rekindle_device_seconds_total{use="decode"} > 0'), "it")
        cost = Dashboard("cost", prometheus, time.time(), 600)
        assert cost["Prices"] == {"Prices": 0}
        assert cost["Cost"] == cost["Cost of a million tokens"] == {}
        assert cost["Device time by tenant"]["default"] > 0
    check_page(server)
