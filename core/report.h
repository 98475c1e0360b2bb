// The reports that agents send to controllers. A report only guides placement, so a stale or wrong
// one can slow a request down but cannot change its answer.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "core/cache_shape.h"
#include "core/step_time.h"
#include "core/tier.h"
#include "core/token.h"

namespace rekindle {

// An engine's state and measured rates, as the cost model needs them.
struct EngineLoad {
  bool ready = false;       // The engine takes requests.
  bool queue_full = false;  // It would refuse the next request.
  bool evacuate = false;    // It is stuck or leaving, so its streams should move if they can.
  int running = 0;
  int waiting = 0;
  int max_running = 1;
  double target_ttft_s = 2;
  int64_t preemptions = 0;  // The number of preemptions since the engine started.
  int64_t accepted = 0;     // The requests accepted since then, from all controllers.

  // The size and the counts below are those of pages, which for most models are whole blocks.
  CacheShape shape;
  int64_t block_bytes = 0;
  int block_tokens = kBlockTokens;  // Only simulated engines change this, so it is never sent.
  int blocks = 0;
  int pinned_blocks = 0;  // These are in use. The others are free or can be evicted.
  int free_blocks = 0;    // These hold nothing.
  // The blocks that the engine's requests are expected to need beyond those that they hold.
  int64_t expected_extra_blocks = 0;

  StepTimeModel step_time;
  double backlog_s = 0;          // The time of the prefill that is still to do.
  double longest_prefill_s = 0;  // The largest part of the backlog that belongs to one request.
  double decode_step_s = 0;      // The time of a step with one token for each running request.
  double prefill_budget_s = 0;   // The most prefill time that a step may add to those tokens.
  int queued_steps = 0;          // The steps that the device has been given and has not finished.
  // The recent share of the engine's time that went to work which grows with the batch. The share
  // of time for which it was busy would say nothing, because an engine with a single stream is
  // always busy and yet has room for many more.
  double utilisation = 0;
  double expected_output_tokens = 0;
  double cached_fraction = 0;  // The share of recent prompt tokens that were cache hits.
  Link host_link;              // The link from host memory to the device.
};

// The time constant of the moving average in EngineLoad::utilisation.
inline constexpr double kUtilisationMemorySeconds = 30;

struct EngineReport {
  int index = 0;
  EngineLoad load;
};

// What has changed on one agent since its last report.
struct AgentReport {
  std::optional<EngineReport> engine;
  std::vector<BlockChange> changes;  // Changes in the device tier belong to `engine`.
  std::optional<PerTier<Link>> links;
};

}  // namespace rekindle
