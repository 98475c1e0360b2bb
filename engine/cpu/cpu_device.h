#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "core/base/status.h"
#include "engine/backend.h"

namespace rekindle {

// Returns a device that uses the host's memory and cores, with the widest SIMD instructions that
// they have. For one kv_format(), its logits and KV are bit-identical however the work is batched,
// sliced or threaded.
std::unique_ptr<Device> NewCpuDevice();

// Returns the SIMD targets of this build that this machine can run, widest first. There is always
// at least one.
std::vector<std::string> CpuTargets();

// Returns a CPU device that uses `target`, which must be one of CpuTargets().
StatusOr<std::unique_ptr<Device>> NewCpuDevice(std::string_view target);

}  // namespace rekindle
