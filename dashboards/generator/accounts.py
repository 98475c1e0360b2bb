"""Writes the manual's arithmetic of cost as PromQL.

Pools have prices of their own, so each figure is worked out for each pool, and summed afterwards.
A pool without prices is in no figure, not even with its tokens.
"""

from dataclasses import dataclass

from .promql import CACHED, POOL, increase, ratio, total

COMPUTE = 'component=~"gpu|node|electricity"'
STORAGE = 'component=~"host|nvme|shared"'


@dataclass(frozen=True)
class Accounts:
    """Each method gives a series for each pool, and for each value of the label `by`."""

    window: str

    def count(self, metric: str, *matchers: str, by: str = "") -> str:
        grouped = increase(metric, *matchers, by=f"{POOL}, {by}" if by else POOL, over=self.window)
        spent = increase("cost_dollars_total", by=POOL, over=self.window)
        return f"({grouped} and on ({POOL}) {spent} > 0)"

    def dollars(self, *matchers: str, by: str = "") -> str:
        return self.count("cost_dollars_total", *matchers, by=by)

    def worth(self, metric: str, *matchers: str, by: str = "") -> str:
        """Prices a counter of seconds at what a second of the pool's devices costs."""
        seconds = increase(metric, *matchers, by=f"{POOL}, {by}" if by else POOL, over=self.window)
        all_seconds = increase("device_seconds_total", by=POOL, over=self.window)
        price = ratio(self.dollars(COMPUTE), all_seconds)
        return f"({seconds} * on ({POOL}) group_left () ({price}))"

    def use(self, use: str) -> str:
        return self.worth("device_seconds_total", f'use="{use}"')

    def hits(self) -> str:
        # A shared volume costs money while its pool has no agent, and so no device time.
        return plus(self.use("restore"), self.dollars(STORAGE), POOL)

    def tenants(self) -> str:
        """A tenant pays for its device time, and for storage by its share of the cached tokens."""
        time = self.worth("device_seconds_total", 'use!="idle"', by="tenant")
        own = self.count("prompt_tokens_total", CACHED, by="tenant")
        token_price = ratio(self.dollars(STORAGE), self.count("prompt_tokens_total", CACHED))
        return plus(time, f"{own} * on ({POOL}) group_left () ({token_price})", f"{POOL}, tenant")

    def tiers_without_hits(self) -> str:
        return f"{self.dollars(STORAGE)} unless {self.count('prompt_tokens_total', CACHED)} > 0"

    def saved(self, *matchers: str) -> str:
        return self.worth("prefill_saved_seconds_total", *matchers, by="tier")

    def tier_dollars(self) -> str:
        dollars = self.dollars(STORAGE, by="component")
        return f'label_replace({dollars}, "tier", "$1", "component", "(.+)")'

    def per_million(self, dollars: str, metric: str, *matchers: str) -> str:
        """Returns dollars for a million tokens, as one series for all pools together."""
        return "1e6 * " + ratio(total(dollars), total(self.count(metric, *matchers)))


def plus(first: str, second: str, by: str) -> str:
    """Adds two expressions. Unlike `+`, it keeps a series that only one side has."""
    return total(f'{first} or label_replace({second}, "term", "second", "", "")', by)
