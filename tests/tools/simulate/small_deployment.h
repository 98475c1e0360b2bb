#pragma once

#include "tests/support/status_matchers.h"
#include "tools/simulate/simulation_context.h"

namespace rekindle {

// The figures are round. A block is 1 MB, and takes 1 ms over PCIe and 2 ms from the disk. A step
// takes 10 ms, and 0.1 ms more for each token.
inline constexpr const char* kSmallProfile = R"(kv-bytes-per-token: 15625
context-tokens: 8192
step-by-tokens: {1: 10.1ms, 101: 20.1ms}
device-cache: 40MB
nvme-cache: 2GB
pcie-rate: 1GB
nvme-read-rate: 500MB
nvme-write-rate: 500MB
shared-rate: 250MB
network-rate: 1GB
)";

inline SimulatedDeployment SmallDeployment() {
  SimulatedDeployment deployment;
  deployment.hardware = Must(ParseHardware(kSmallProfile));
  return deployment;
}

}  // namespace rekindle
