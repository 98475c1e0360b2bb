#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "absl/time/time.h"
#include "cli/flags/api_flags.h"
#include "cli/flags/model_flags.h"
#include "cli/flags/reuse_flags.h"
#include "cli/flags/template_flags.h"
#include "core/base/stall_watchdog.h"
#include "core/prices.h"
#include "engine/program/kv_layout.h"

namespace rekindle {

// The settings of `rekindle serve` and `rekindle agent`. Their flags' help texts describe them.
// Each value is within its own range, but has not been checked against the other values, the model
// or the machine. An empty optional stands for a default that depends on those.
struct ServeSettings : ApiSettings {
  std::string model;  // A folder, or a model's id on the Hugging Face hub.
  std::string revision = "main";
  // If this is empty, clients use `model` as the name.
  std::vector<std::string> served_model_names;
  std::string pool = "default";
  std::optional<int> cluster_port;  // Only an agent of a cluster has this. 0 picks any free port.

  DeviceChoice device = DeviceChoice::kAuto;
  std::optional<int> engines;
  std::optional<int> threads;
  KvType kv_type = KvType::k16Bit;
  std::optional<QuantizeTo> quantization;

  std::optional<int> max_model_len;
  int max_num_seqs = 256;
  int max_queue = 1024;
  int max_batch_tokens = 2048;
  std::optional<absl::Duration> slo_itl;
  absl::Duration slo_ttft = absl::Seconds(2);
  absl::Duration step_timeout = absl::Seconds(10);
  absl::Duration stall_timeout = StallWatchdog::kDefaultTimeout;

  std::optional<int64_t> device_cache_bytes;
  std::optional<int64_t> host_cache_bytes;  // 0 turns the tier off.
  std::optional<int64_t> nvme_cache_bytes;  // 0 turns the tier off.
  // The command fills in the default, so this is empty only when `nvme_cache_bytes` is 0.
  std::vector<std::filesystem::path> nvme_dirs;
  std::optional<std::filesystem::path> shared_dir;
  std::optional<int64_t> shared_cache_bytes;  // 0 turns the tier off.
  // If this is empty, kDefaultCacheMaxAge applies. An infinite duration means no limit.
  std::optional<absl::Duration> cache_max_age;
  ReuseSettings reuse;
  TemplateSettings templates;

  Prices prices;
  PowerModel power;
  std::optional<std::filesystem::path> node_share_file;
};

}  // namespace rekindle
