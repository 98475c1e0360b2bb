"""What tokens cost, who spent it, and what each tier saves."""

from grafana_foundation_sdk.models import dashboard as model

from .accounts import STORAGE, Accounts
from .panels import Panel, bars, board, figures, graph, stack
from .promql import (
    CACHED,
    COMPUTED,
    POOL,
    RANGE,
    STEP,
    highest,
    increase,
    rate,
    ratio,
    series,
    total,
)

DOLLARS = "currencyUSD"
BOOKS = Accounts(RANGE)


def priced(*panels: Panel) -> list[Panel]:
    return [panel.no_value("No prices set, or no traffic") for panel in panels]


def by_tenant(values: str) -> str:
    """Ranks the tenants, and names the sum that a scrape without the metrics token has instead."""
    named = f'label_replace({values}, "tenant", "All tenants: no metrics token", "tenant", "")'
    return f"sort_desc({named} > 0)"


def prices_are_set() -> Panel:
    def say(text: str) -> model.ValueMappingResult:
        return model.ValueMappingResult(text=text)

    ends = {"0": say("None set: see Device time below"), "1": say("Set")}
    between = model.DashboardRangeMapOptions(0, 1, say("Some pools have none, and are left out"))
    pools = highest(f"last_over_time({series('priced')}[{RANGE}])", POOL)
    return figures(
        "Prices",
        "Whether the chosen pools have prices. Figures in dollars leave out those that have none.",
        "none",
        {"Prices": f"avg({pools})"},
    ).mappings([model.ValueMap(ends), model.RangeMap(between)])


def token_prices(books: Accounts) -> dict[str, str]:
    return {
        "Input, miss": books.per_million(books.use("prefill"), "prompt_tokens_total", COMPUTED),
        "Input, hit": books.per_million(books.hits(), "prompt_tokens_total", CACHED),
        "Output": books.per_million(books.use("decode"), "output_tokens_total"),
    }


def summary() -> list[list[Panel]]:
    spent = total(BOOKS.dollars())
    cost = figures("Cost", "All that was spent in the time shown.", DOLLARS, {"Total": spent})
    per_dollar = figures(
        "Tokens per dollar",
        "Tokens over all that was spent, idle time included.",
        "short",
        {
            "Input": ratio(total(BOOKS.count("prompt_tokens_total")), spent),
            "Output": ratio(total(BOOKS.count("output_tokens_total")), spent),
        },
    )
    per_million = figures(
        "Cost of a million tokens",
        "A miss costs its prefill time, and output its decode time. A hit costs the time that "
        "the device waited for it, and the host, NVMe and shared tiers. Idle time is left out.",
        DOLLARS,
        token_prices(BOOKS),
    )
    over_time = graph(
        "Cost of a million tokens over time",
        "The same at each moment. Input tokens count when their request ends, so short "
        "intervals are uneven.",
        DOLLARS,
        token_prices(Accounts(STEP)),
    )
    hourly = stack(
        "Cost an hour",
        "By component. Electricity is an estimate, except for what NVML measures of GPUs.",
        DOLLARS,
        {"{{component}}": f"3600 * {rate('cost_dollars_total', by='component')} > 0"},
    )
    return [
        [prices_are_set(), *priced(cost, per_dollar)],
        priced(per_million),
        priced(over_time, hourly),
    ]


def spending() -> list[list[Panel]]:
    idle = total(BOOKS.use("idle"))
    component = bars(
        "Cost by component",
        "What was paid for. These add up to the total.",
        DOLLARS,
        {"{{component}}": total(BOOKS.dollars(by="component"), "component")},
    )
    use = bars(
        "Cost by use",
        "Hits bear the cost of the cache tiers. These add up to the total.",
        DOLLARS,
        {
            "Misses": total(BOOKS.use("prefill")),
            "Hits": total(BOOKS.hits()),
            "Output": total(BOOKS.use("decode")),
            "Idle": idle,
        },
    )
    unused = f"{total(BOOKS.tiers_without_hits())} or 0 * {total(BOOKS.dollars(STORAGE))}"
    tenant = bars(
        "Cost by tenant",
        "A tenant's device time, and a share of the cache tiers by its cached tokens. These add "
        "up to the total. To bill, use the request log: rates over scrapes are approximate.",
        DOLLARS,
        {
            "{{tenant}}": by_tenant(total(BOOKS.tenants(), "tenant")),
            "No tenant: idle": idle,
            "No tenant: tiers without hits": unused,
        },
    )
    return [priced(component, use, tenant)]


def tiers() -> list[list[Panel]]:
    saved, cost = total(BOOKS.saved(), "tier"), total(BOOKS.tier_dollars(), "tier")
    seconds = bars(
        "Prefill time saved",
        "The device time that computing each tier's hits would have taken.",
        "s",
        {"{{tier}}": increase("prefill_saved_seconds_total", by="tier")},
    )
    dollars = bars(
        "Saved against cost",
        "That time at the price of a device-second, and each tier's own price. Device memory "
        "and peers have none.",
        DOLLARS,
        {"{{tier}} saved": saved, "{{tier}} cost": cost},
    )
    payback = figures(
        "Saved for each dollar",
        "Under 1, the tier cost more than computing its hits again would have.",
        DOLLARS,
        {"{{tier}}": ratio(saved, cost)},
    )
    return [[seconds, *priced(dollars, payback.height(8))]]


def device_time() -> list[list[Panel]]:
    def per_million(use: str, metric: str, *matchers: str) -> str:
        seconds = increase("device_seconds_total", f'use="{use}"')
        return "1e6 * " + ratio(seconds, increase(metric, *matchers))

    tokens = figures(
        "Device time for a million tokens",
        "Prefill for a miss, waiting for blocks for a hit, and decode for output.",
        "s",
        {
            "Input, miss": per_million("prefill", "prompt_tokens_total", COMPUTED),
            "Input, hit": per_million("restore", "prompt_tokens_total", CACHED),
            "Output": per_million("decode", "output_tokens_total"),
        },
    )
    use = stack(
        "Devices by use",
        "Device-seconds a second, which add up to the number of engines. In restore, a device "
        "had nothing to compute while blocks were loading.",
        "short",
        {"{{use}}": rate("device_seconds_total", by="use")},
    )
    used = increase("device_seconds_total", 'use!="idle"', by="tenant")
    tenant = bars(
        "Device time by tenant",
        "Device-seconds in the time shown.",
        "s",
        {
            "{{tenant}}": by_tenant(used),
            "No tenant: idle": increase("device_seconds_total", 'use="idle"'),
        },
    )
    return [[tokens], [use, tenant]]


def energy() -> list[list[Panel]]:
    joules = increase("energy_joules_total")
    estimated = increase("energy_joules_total", 'method="estimated"')
    per_joule = figures(
        "Tokens per joule (estimate)",
        "Tokens over all energy, which is also tokens a second for each watt. Only GPUs with "
        "NVML are measured; the rest comes from the power model.",
        "short",
        {
            "Input": ratio(increase("prompt_tokens_total"), joules),
            "Output": ratio(increase("output_tokens_total"), joules),
        },
    )
    share = figures(
        "Energy that is estimated",
        "The share that comes from the power model, and not from NVML.",
        "percentunit",
        {"Estimated": ratio(estimated, joules)},
    )
    power = stack(
        "Power",
        "Each component is marked as measured or estimated.",
        "watt",
        {
            "{{component}} ({{method}})": rate("energy_joules_total", by="component, method")
            + " > 0"
        },
    )
    return [[per_joule.height(8), share.height(8), power]]


def build() -> model.Dashboard:
    sections = {
        "Cost": summary(),
        "Where it went": spending(),
        "What the tiers save": tiers(),
        "Device time": device_time(),
        "Energy": energy(),
    }
    return board("cost", "cost", "24h", sections)
