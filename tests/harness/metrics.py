"""Reads Prometheus's text format."""

import re


def series_values(page: str, name: str, **labels: object) -> list[float]:
    """Returns the value of each series of this name that has all these labels."""
    series = re.findall(rf"^{name}{{(.*)}} (\S+)$", page, re.MULTILINE)
    wanted = [f'{label}="{value}"' for label, value in labels.items()]
    return [float(value) for found, value in series if all(pair in found for pair in wanted)]
