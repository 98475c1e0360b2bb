"""Hits, the tiers' contents and traffic, and how well placement predicts."""

from grafana_foundation_sdk.models import dashboard as model

from .panels import Panel, board, figures, graph, stack
from .promql import CACHED, RANGE, highest, increase, quantile, rate, rates, ratio, series, total

LINK = "{{from}} to {{to}}"
ENDS = "from, to"
# Every link to or from NVMe, the shared volume or a peer has host memory at its other end.
STORAGE = ('from!="device"', 'to!="device"')
READS = 'from=~"nvme|shared"'
WRITES = 'to=~"nvme|shared"'
BYTES = "transfer_bytes_total"


def hits() -> list[list[Panel]]:
    share = graph(
        "Hit rate",
        "The share of input tokens that were not computed.",
        "percentunit",
        {"Hit rate": ratio(rate("prompt_tokens_total", CACHED), rate("prompt_tokens_total"))},
    )
    source = stack(
        "Input tokens a second, by source",
        "The tier that a token's KV came from, or computed.",
        "short",
        {"{{source}}": rate("prompt_tokens_total", by="source")},
    )
    used, capacity = (total(series(f"cache_{it}_bytes"), "tier") for it in ("used", "capacity"))
    size = graph(
        "Cache size",
        "What each tier holds and may hold. A full tier is normal: it evicts as needed.",
        "bytes",
        {"{{tier}} used": used, "{{tier}} capacity": capacity},
    )
    errors = graph(
        "Cache errors",
        "Each is a miss or a block not stored, never a wrong answer. RekindleTierFailing's "
        "runbook explains the reasons.",
        "ops",
        {
            "All": rate("cache_errors_total"),
            "{{tier}} {{reason}}": rate("cache_errors_total", by="tier, reason") + " > 0",
        },
    )
    shortened = stack(
        "Cached tokens computed again",
        "A model with windows or recurrent states resumes only at a checkpoint. These tokens were "
        "cached, but the checkpoint after them was absent or could not be loaded.",
        "short",
        {"{{reason}}": rate("shortened_hit_tokens_total", by="reason")},
    )
    checkpoints = graph(
        "Checkpoints",
        "Only models with windows or recurrent states take them. One is skipped or evicted when "
        "device memory has no room for it.",
        "ops",
        {"{{outcome}}": rate("checkpoints_total", by="outcome")},
    )
    lead = graph(
        "Lead over LRU",
        "The tokens that each tier has hit since its agents started, less those that LRU would "
        "have hit in the same room.",
        "short",
        {"{{tier}}": total(series("cache_lead_over_lru_tokens"), "tier")},
    )
    return [[share.max(1), source], [size, errors], [shortened, checkpoints, lead]]


def by_tier(matcher: str, end: str) -> str:
    return total(
        f'label_replace({increase(BYTES, matcher, by=end)}, "tier", "$1", "{end}", "(.+)")', "tier"
    )


def storage() -> list[list[Panel]]:
    read, written = by_tier(READS, "from"), by_tier(WRITES, "to")
    read_share = figures(
        "Read share",
        "Reads, of all the bytes that moved in the time shown. Near 0, blocks are stored and "
        "never used again.",
        "percentunit",
        {"{{tier}}": ratio(read, f"{read} + {written}")},
    )
    daily = figures(
        "Written a day",
        "At the mean rate of the time shown, over all agents. Compare it with the drives' rated "
        "endurance.",
        "bytes",
        {"{{tier}}": f"{written} * 86400 / $__range_s"},
    )
    busy_share = f"rate({series('transfer_seconds_total', *STORAGE)}[{RANGE}])"
    headroom = figures(
        "Headroom",
        "How many times its traffic the busiest agent's link could carry, at the rate that it has "
        "while busy. A drive often gets faster with more operations in flight.",
        "suffix:×",
        {LINK: ratio("1", highest(busy_share, ENDS))},
    )
    throughput = graph(
        "Throughput", "Over all agents, for each link.", "Bps", {LINK: rate(BYTES, by=ENDS)}
    )
    peaks = f"max_over_time({series('transfer_peak_bytes_per_second')}[$__rate_interval])"
    peak = graph(
        "Peak against mean",
        "One agent's busiest second, against the mean of the busiest agent. Size drives and "
        "networks for the peak.",
        "Bps",
        {
            f"{LINK} peak": highest(peaks, ENDS),
            f"{LINK} mean": highest(rates(BYTES, *STORAGE), ENDS),
        },
    )
    in_flight = graph(
        "Operations in flight",
        "The mean number, on the busiest agent.",
        "short",
        {LINK: highest(rates("transfer_operation_seconds_total"), ENDS)},
    )
    busy = graph(
        "Time busy",
        "The share of time with an operation under way, on the busiest agent. Over 50% leaves "
        "less than 2× headroom.",
        "percentunit",
        {LINK: highest(rates("transfer_seconds_total", *STORAGE), ENDS)},
    )
    return [[read_share, daily, headroom], [throughput, peak], [in_flight, busy]]


def placement() -> list[list[Panel]]:
    prediction = graph(
        "Actual over predicted time to first token",
        "Near 1, the cost model that places requests is right. /v1/placements/ID explains one.",
        "suffix:×",
        {f"p{it * 100:.0f}": quantile(it, "ttft_prediction_ratio") for it in (0.1, 0.5, 0.9)},
    )
    load = graph(
        "Utilisation by agent",
        "The share of device time that is not idle. Uneven load is fine while latency is on "
        "target: conversations stay where they are cached.",
        "percentunit",
        {
            "{{instance}}": ratio(
                rate("device_seconds_total", 'use!="idle"', by="instance"),
                rate("device_seconds_total", by="instance"),
            )
        },
    )
    hit_rate = graph(
        "Hit rate by agent",
        "An agent far below the others is new, or has a failing tier.",
        "percentunit",
        {
            "{{instance}}": ratio(
                rate("prompt_tokens_total", CACHED, by="instance"),
                rate("prompt_tokens_total", by="instance"),
            )
        },
    )
    return [[prediction, load, hit_rate]]


def build() -> model.Dashboard:
    sections = {"Cache": hits(), "Storage": storage(), "Placement": placement()}
    return board("cache", "cache and placement", "3h", sections)
