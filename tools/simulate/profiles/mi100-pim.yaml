# The MI100 with four stacks of Samsung's Aquabolt-XL.
# docs/understand/simulated-figures.md has the sources.
base: mi100
device-cache: 10GB  # The stacks hold 24 GiB, not 32.

layers: 32
query-heads: 32
head-size: 128
weight-bytes: 13.2GB

near-memory: in-memory
near-memory-rate: 4.18TB  # Samsung's 4 x 1.23 TB/s, at an assumed 85% like the GPU's.
near-memory-flops: 4.08T  # Samsung's 1.2 TFLOP/s a stack, likewise.
near-memory-tile: 1Mi  # PIMSimulator's 4,096 outputs by 128 inputs.
near-memory-round-trip: 10us  # Assumed: kernel launches and changes of mode.
near-memory-layout-rate: 522GB  # Assumed: the GPU reads and writes each byte once.

gpu-watts: 300  # Assumed: the card's rating.
gpu-waiting-watts: 150  # Assumed: it still issues every command.
near-memory-watts: 50  # Assumed.
