"""Benchmarks and studies, which are not shipped. The scripts/bench-* commands run them."""
