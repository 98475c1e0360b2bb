// Checks that the figures of a hardware profile fit together.
#include <algorithm>
#include <bit>
#include <utility>

#include "core/base/units.h"
#include "tools/simulate/hardware_profile.h"

namespace rekindle {
namespace {

Status CheckNearMemory(const HardwareProfile& hardware) {
  const NearMemory& unit = hardware.near_memory;
  if (unit.kind == NearMemory::Kind::kNone) return OkStatus();
  const ModelSizes& model = hardware.model;
  const bool is_host = unit.kind == NearMemory::Kind::kHost;
  const auto sane = [](int64_t count) { return count >= 1 && count <= 4096; };
  const std::pair<bool, const char*> rules[] = {
      {hardware.shape().is_plain(), "near-memory cannot be simulated with a window or a state"},
      {unit.rate > 0 && unit.flops > 0, "near-memory needs near-memory-rate and near-memory-flops"},
      {sane(model.layers) && sane(model.query_heads),
       "near-memory needs layers and query-heads, each from 1 to 4096"},
      {hardware.step.decode_context_s > 0, "near-memory needs step-per-decode-context"},
      {!is_host || hardware.pcie_rate > 0, "near-memory: host needs pcie-rate"},
      {!is_host || unit.weights == 0, "near-memory-weights needs near-memory: in-memory"},
      {unit.weights <= model.weight_bytes, "near-memory-weights must not exceed weight-bytes"},
  };
  for (const auto& [holds, message] : rules) {
    if (!holds) return InvalidArgument("{}", message);
  }
  return OkStatus();
}

}  // namespace

Status CheckHardware(const HardwareProfile& hardware) {
  const std::map<int, double>& points = hardware.step.by_tokens;
  const bool rises =
      points.size() >= 2 && points.begin()->second > 0 &&
      std::ranges::is_sorted(points, {}, [](const auto& point) { return point.second; });
  const auto within = [](int64_t value, int64_t most) { return value >= 1 && value <= most; };
  const bool has_window = hardware.window_bytes_per_token != 0 || hardware.window_tokens != 0;
  const bool has_store = hardware.host_cache + hardware.nvme_cache + hardware.shared_cache > 0;
  const std::pair<bool, const char*> rules[] = {
      {rises,
       "step-by-tokens needs two points or more, with times that are positive and do not fall"},
      {within(hardware.gpus_per_node, 1024), "gpus-per-node must be from 1 to 1024"},
      {within(hardware.kv_bytes_per_token, kGiB) ||
           (has_window && hardware.kv_bytes_per_token == 0),
       "kv-bytes-per-token must be from 1 to 1Gi, or 0 beside a window"},
      {!has_window ||
           (within(hardware.window_bytes_per_token, kGiB) && within(hardware.window_tokens, kGiB)),
       "a window needs window-bytes-per-token and window-tokens, each from 1 to 1Gi"},
      {hardware.kv_bits == 8 || hardware.kv_bits == 16, "kv-bits must be 8 or 16"},
      {hardware.block_tokens >= 16 && hardware.block_tokens <= 4096 &&
           std::has_single_bit(static_cast<unsigned>(hardware.block_tokens)),
       "--block-tokens must be a power of two from 16 to 4096"},
      {within(hardware.head_size, 4096), "head-size must be from 1 to 4096"},
      {within(hardware.context_tokens, kGiB), "context-tokens must be from 1 to 1Gi"},
      {within(hardware.pipeline_depth, 2), "pipeline-depth must be 1 or 2"},
      {hardware.report_interval > absl::ZeroDuration(), "report-interval must be positive"},
      {!has_store || hardware.pcie_rate > 0, "a cache below the device needs pcie-rate"},
      {hardware.nvme_cache == 0 || (hardware.nvme_read_rate > 0 && hardware.nvme_write_rate > 0),
       "an NVMe cache needs nvme-read-rate and nvme-write-rate"},
      {hardware.shared_cache == 0 || hardware.shared_rate > 0, "a shared cache needs shared-rate"},
  };
  for (const auto& [holds, message] : rules) {
    if (!holds) return InvalidArgument("{}", message);
  }
  const int64_t block_bytes = hardware.page_bytes();
  if (!within(hardware.device_cache / block_bytes, 1 << 24)) {
    return InvalidArgument("device-cache must hold from 1 to 16 million blocks of {}",
                           FormatSize(block_bytes));
  }
  // The sizes are compared first, because they bound the numbers in the shape.
  if (hardware.state_bytes > hardware.device_cache ||
      hardware.block_tokens * hardware.window_bytes_per_token > hardware.device_cache ||
      PagesInUse(hardware.shape(), 1, hardware.block_tokens) * block_bytes >
          hardware.device_cache) {
    return InvalidArgument("device-cache must hold a block of each kind of KV, and a state");
  }
  if (hardware.host_cache / block_bytes > 1 << 28) {
    return InvalidArgument("host-cache holds more than 268 million blocks");
  }
  return CheckNearMemory(hardware);
}

}  // namespace rekindle
