# An h100 node whose two Xeon 8480C compute attention over the host tier. Their rates are peaks, so
# this is the most that they could give. docs/understand/simulated-figures.md has the sources.
base: h100

layers: 32
query-heads: 32
head-size: 128

near-memory: host
near-memory-rate: 614GB  # 16 channels of DDR5-4800.
near-memory-flops: 229T  # AMX: 112 cores x 1,024 a cycle x 2 GHz.
near-memory-round-trip: 10us  # Assumed: a copy each way, and waking the threads.

gpu-watts: 700  # Assumed: the card's rating.
near-memory-watts: 500  # Assumed, above idle.
