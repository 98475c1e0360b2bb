"""What the Python tests and the benchmarks share, to run the real program and observe it.

Importing a module here needs only the standard library, except for `random_checkpoint` and
`packed_checkpoint`, which need torch and transformers.
"""
