# Llama-2-7B at 16 bits on one AMD MI100. The figures are derived, not measured, and
# docs/understand/simulated-figures.md has the sources.
kv-bytes-per-token: 524288
context-tokens: 4096
pipeline-depth: 2
request-overhead: 2ms  # Assumed, as in h100.
report-interval: 100ms
report-delay: 10ms

# AMD gives peaks of 1.228 TB/s and 184.6 TFLOP/s. The card is assumed to reach the same shares of
# them as h100 does of its own. A step reads 13.2 GB of weights at 68% of the peak, or computes
# 13.0 GFLOP a token at 63%, whichever takes longer.
step-by-tokens: {1: 15.8ms, 142: 15.8ms, 2048: 228ms}
step-per-decode-context: 502ns  # 85% of the memory's peak.
step-per-prefill-pair: 5.07ns  # 56% of the arithmetic peak.

device-cache: 18GB  # 32 GiB, less the weights and an assumed 2 GB, rounded down.
