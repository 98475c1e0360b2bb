#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "absl/time/time.h"
#include "core/cache_shape.h"
#include "core/token.h"
#include "engine/kv/retention/token_sketch.h"
#include "engine/prefix_use.h"
#include "engine/scheduler/policies.h"

namespace rekindle {

// The default targets for the inter-token latency (ITL), the time between two tokens of an answer.
inline constexpr absl::Duration kCpuTargetItl = absl::Milliseconds(200);
inline constexpr absl::Duration kGpuTargetItl = absl::Milliseconds(50);

// The sizes, in tokens, of the steps that a driver times at startup for Scheduler::Calibrate().
inline constexpr std::array kCalibrationTokens = {1, kBlockTokens / 2};

// What an engine learns, and tells the store, about the reuse of prefixes.
struct ReuseOptions {
  EvictionMode eviction = EvictionMode::kLru;   // How blocks are evicted from device memory.
  std::vector<Token> tool_call_tokens;          // An answer that has one of these calls a tool.
  std::shared_ptr<const TokenSketch> sketch{};  // If set, each PrefixUse carries an embedding.
};

// One engine's sizes, limits and policies.
struct SchedulerOptions {
  std::string engine_name;
  int vocab = 0;
  int context_tokens = 0;
  int blocks = 0;           // The pages of the device's pool.
  int64_t block_bytes = 0;  // The size of a page.
  CacheShape shape;
  // Every backend needs kBlockTokens. Only the simulator uses other sizes.
  int block_tokens = kBlockTokens;
  int max_running = 256;  // The number of slots. Each running request or prefetch takes one.
  int max_waiting = 1024;
  int max_step_tokens = 2048;
  // A step that decodes takes on only as much prefill as leaves it within this time, apart from a
  // minimum that keeps prompts advancing (see step_builder.cc).
  absl::Duration target_itl = absl::InfiniteDuration();
  // Stored blocks are computed instead of loaded if loading them would endanger this target for
  // the time to the first token (TTFT).
  absl::Duration target_ttft = absl::Seconds(2);
  absl::Duration step_timeout = absl::Seconds(10);  // See Scheduler::step_deadline().
  int pipeline_depth = 1;                           // The most steps in flight: 1 or 2.
  bool has_store = false;                           // Whether there are tiers below the device.
  int64_t host_blocks = 0;                          // This engine's share of the host tier.
  ReuseOptions reuse;
  const QueuePolicy* queue_policy = &QueueByCost();
  const RestorePolicy* restore_policy = &RestoreByCost();
  const AdmissionPolicy* admission_policy = &AdmitEagerly();
};

}  // namespace rekindle
