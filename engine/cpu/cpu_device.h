#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "core/base/status.h"
#include "engine/backend.h"

namespace rekindle {

// The host's memory and cores, with the widest SIMD instructions that they have. For one
// kv_format(), logits and KV are bit-identical however the work is batched, sliced or threaded.
std::unique_ptr<Device> NewCpuDevice();

// The SIMD targets of this build that this machine can run, widest first. Never empty.
std::vector<std::string> CpuTargets();

// As NewCpuDevice(), with one of CpuTargets().
StatusOr<std::unique_ptr<Device>> NewCpuDevice(std::string_view target);

}  // namespace rekindle
