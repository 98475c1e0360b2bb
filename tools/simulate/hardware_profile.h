// All that the simulator models. docs/simulate.md describes the file that holds it.
#pragma once

#include <cstdint>
#include <map>
#include <string>

#include "absl/time/time.h"
#include "core/base/status.h"
#include "core/step_time.h"

namespace rekindle {

// Finer than the StepTimeModel that the scheduler fits to it, as real hardware is.
struct StepTiming {
  double Seconds(const StepWork& work, int draws) const;

  // Seconds by a step's tokens: straight lines between the points, and the last one goes on.
  std::map<int, double> by_tokens;
  double draw_s = 0;
  double decode_context_s = 0;
  double prefill_pair_s = 0;
};

// What decides an operation's arithmetic intensity. Only a near-memory unit needs it.
struct ModelSizes {
  int64_t layers = 0;
  int64_t query_heads = 0;
  int64_t weight_bytes = 0;  // That a step reads.
};

struct NearMemory {
  enum class Kind {
    kNone,
    kInMemory,  // In each GPU's memory, which the GPU cannot use meanwhile.
    kHost,      // A node's CPUs over its host tier, beside the GPUs.
  };

  Kind kind = Kind::kNone;
  int64_t rate = 0;   // Bytes that it reads a second.
  int64_t flops = 0;  // A second.
  double round_trip_s = 0;
  int64_t layout_rate = 0;  // Bytes of KV a second; 0 if it reads KV as it is.
  int64_t tile = 0;         // A call reads a multiple of this many bytes.
  int64_t group = 0;        // The most attentions in a call; 0 for any number.
  int64_t weights = 0;      // Bytes of them that have a copy in its layout.

  int64_t watts = 0;  // Added while it computes.
  int64_t gpu_watts = 0;
  int64_t gpu_waiting_watts = 0;
};

// Sizes are in bytes and rates in bytes a second. One model on one kind of device.
struct HardwareProfile {
  int64_t gpus_per_node = 1;
  int64_t kv_bytes_per_token = 0;
  int64_t kv_bits = 16;  // Of the KV that the other figures are for.
  int64_t head_size = 128;
  int64_t context_tokens = 0;
  int64_t pipeline_depth = 1;
  absl::Duration request_overhead;  // From the client to an engine.
  absl::Duration report_interval = absl::Milliseconds(100);
  absl::Duration report_delay;

  StepTiming step;  // On the GPU alone.
  ModelSizes model;
  NearMemory near_memory;

  int64_t device_cache = 0;  // Of a GPU.
  int64_t host_cache = 0;    // Of a node.
  int64_t nvme_cache = 0;    // Of a node.
  int64_t shared_cache = 0;  // Of the cluster.

  int64_t pcie_rate = 0;  // Of a GPU, each way. The other rates are of a node.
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

// A shipped profile's name, or a file. An error names the key and its line.
StatusOr<HardwareProfile> LoadHardware(const std::string& name_or_path);
StatusOr<HardwareProfile> ParseHardware(const std::string& yaml);
std::string FormatHardware(const HardwareProfile& hardware);

// Whether the figures fit together, which a change after loading may have undone.
Status CheckHardware(const HardwareProfile& hardware);

}  // namespace rekindle
