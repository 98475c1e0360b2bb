// A hardware profile has the sizes and speeds of everything that the simulator models.
// docs/deploy/capacity-planning.md describes its YAML file.
#pragma once

#include <cstdint>
#include <map>
#include <string>

#include "absl/time/time.h"
#include "core/base/status.h"
#include "core/cache_shape.h"
#include "core/step_time.h"
#include "core/token.h"
#include "engine/program/kv_layout.h"

namespace rekindle {

// Gives the time that a step takes on the simulated GPU. It has more detail than the StepTimeModel
// that the scheduler fits to it, so the scheduler's estimates are imperfect, as on real hardware.
struct StepTiming {
  double Seconds(const StepWork& work, int draws) const;

  // The seconds that a step takes, without attention, by its number of tokens. Straight lines join
  // the points, and the last line goes on beyond them.
  std::map<int, double> by_tokens;
  double draw_s = 0;  // Added for each token that is sampled.
  // These two are for keys that every layer reads. See StepWork::Add() for those behind a window.
  double decode_context_s = 0;  // Added for each token of context that a decode reads.
  double prefill_pair_s = 0;    // Added for each pair of a query and a key in a prefill.
};

// These sizes decide each operation's arithmetic intensity. Only a near-memory unit needs them.
struct ModelSizes {
  int64_t layers = 0;
  int64_t query_heads = 0;
  int64_t weight_bytes = 0;  // The bytes of weights that one step reads.
};

// Describes a near-memory unit, which is a processor that computes where the KV is stored.
struct NearMemory {
  enum class Kind {
    kNone,
    kInMemory,  // It is in each GPU's memory, which the GPU cannot use while it computes.
    kHost,      // It is the node's CPUs, which read the host tier while the GPUs go on.
  };

  Kind kind = Kind::kNone;
  int64_t rate = 0;   // The bytes that it reads in a second.
  int64_t flops = 0;  // The floating-point operations that it does in a second.
  double round_trip_s = 0;
  // The bytes of KV that are converted to the unit's layout in a second, or 0 if it needs none.
  int64_t layout_rate = 0;
  int64_t tile = 0;     // A call reads a multiple of this many bytes.
  int64_t group = 0;    // The most attentions in a call; 0 for any number.
  int64_t weights = 0;  // The bytes of weights that have a copy in its layout.

  int64_t watts = 0;  // The unit draws this much more power while it computes.
  int64_t gpu_watts = 0;
  int64_t gpu_waiting_watts = 0;  // The GPU draws this while it waits for the unit.
};

// Describes one model on one kind of node. Sizes are in bytes, and rates in bytes a second.
struct HardwareProfile {
  // A page holds a block of the full group, or of the window group if that is the only one. The
  // other groups take whole pages. Both need figures that CheckHardware() accepts.
  int64_t page_bytes() const;
  CacheShape shape() const;

  int64_t gpus_per_node = 1;
  int64_t kv_bytes_per_token = 0;      // In the layers that attend to every earlier token.
  int64_t window_bytes_per_token = 0;  // In the layers that attend to the latest `window_tokens`.
  int64_t window_tokens = 0;
  int64_t state_bytes = 0;  // The recurrent state of one sequence.
  int64_t kv_bits = 16;     // The other figures are for KV of this width.
  // The tokens in a block of KV. Only `--block-tokens` sets it, so it is not in the file.
  int block_tokens = kBlockTokens;
  int64_t head_size = 128;
  int64_t context_tokens = 0;
  int64_t pipeline_depth = 1;
  absl::Duration request_overhead;  // From the client to an engine.
  absl::Duration report_interval = absl::Milliseconds(100);
  absl::Duration report_delay;

  StepTiming step;  // This is without any help from a near-memory unit.
  ModelSizes model;
  NearMemory near_memory;

  int64_t device_cache = 0;  // For each GPU.
  int64_t host_cache = 0;    // For each node.
  int64_t nvme_cache = 0;    // For each node.
  int64_t shared_cache = 0;  // For the whole cluster.

  int64_t pcie_rate = 0;  // For each GPU and each direction. The other rates are for each node.
  int64_t nvme_read_rate = 0;
  int64_t nvme_write_rate = 0;
  absl::Duration nvme_latency;
  int64_t shared_rate = 0;
  absl::Duration shared_latency;
  int64_t network_rate = 0;
  absl::Duration network_latency;

  absl::Duration slo_ttft = absl::Seconds(2);
  absl::Duration slo_itl = absl::Milliseconds(50);
};

// Takes the name of a shipped profile, or a file. An error names the key and its line.
StatusOr<HardwareProfile> LoadHardware(const std::string& name_or_path);
StatusOr<HardwareProfile> ParseHardware(const std::string& yaml);
std::string FormatHardware(const HardwareProfile& hardware);

// Gives the profile the sizes of this layout, with the padding of its pages. At a server's block
// size, the profile's page_bytes() and shape() are then the layout's.
void SetCacheSizes(const KvLayout& kv, HardwareProfile& hardware);

// Checks that the figures fit together. Loading does so too, so call it after changing a profile.
Status CheckHardware(const HardwareProfile& hardware);

}  // namespace rekindle
