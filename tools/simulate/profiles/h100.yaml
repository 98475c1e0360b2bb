# Llama-3.1-8B at 16 bits on H100 SXM. docs/deploy/capacity-planning.md has the figures' sources.
gpus-per-node: 8
kv-bytes-per-token: 131072
context-tokens: 131072
pipeline-depth: 2
request-overhead: 2ms
report-interval: 100ms
report-delay: 10ms

step-by-tokens: {1: 6.6ms, 128: 7.3ms, 256: 8.6ms, 512: 12.6ms, 1024: 23.5ms, 2048: 46ms}
step-per-draw: 0s
step-per-decode-context: 46ns
step-per-prefill-pair: 0.94ns

device-cache: 55GB
host-cache: 512GB
nvme-cache: 4TB
shared-cache: 25TB

pcie-rate: 42GB
nvme-read-rate: 25GB
nvme-write-rate: 12GB
nvme-latency: 100us
shared-rate: 10GB
shared-latency: 1ms
network-rate: 25GB
network-latency: 100us

slo-ttft: 2s
