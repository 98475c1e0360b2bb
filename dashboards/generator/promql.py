"""Pieces of PromQL, over the series that a dashboard's variables select."""

# Together these name a pool. A label that is absent groups as an empty one.
POOL = "namespace, pool, model"
VARIABLES = ("namespace", "pool", "model")

RANGE = "$__range"  # All the time on display, for totals.
STEP = "$__rate_interval"  # One point of a graph.

CACHED = 'source!="computed"'
COMPUTED = 'source="computed"'


def chosen(variable: str) -> str:
    """Matches a variable's choices. Grafana escapes them, and a raw string needs nothing more."""
    return f"{variable}=~`${{{variable}:regex}}`"


def series(metric: str, *matchers: str) -> str:
    return f"rekindle_{metric}{{{', '.join([*map(chosen, VARIABLES), *matchers])}}}"


def total(expression: str, by: str = "") -> str:
    return f"sum by ({by}) ({expression})" if by else f"sum({expression})"


def highest(expression: str, by: str) -> str:
    return f"max by ({by}) ({expression})"


def rates(metric: str, *matchers: str) -> str:
    """Returns the rate of each series, without summing them."""
    return f"rate({series(metric, *matchers)}[{STEP}])"


def rate(metric: str, *matchers: str, by: str = "") -> str:
    return total(rates(metric, *matchers), by)


def increase(metric: str, *matchers: str, by: str = "", over: str = RANGE) -> str:
    return total(f"increase({series(metric, *matchers)}[{over}])", by)


def ratio(above: str, below: str) -> str:
    """Divides. The result has no value where `below` is zero, so that no NaN spoils a sum."""
    return f"({above}) / (({below}) > 0)"


def quantile(share: float, histogram: str, by: str = "") -> str:
    buckets = rate(f"{histogram}_bucket", by=f"le, {by}" if by else "le")
    return f"histogram_quantile({share}, {buckets})"
