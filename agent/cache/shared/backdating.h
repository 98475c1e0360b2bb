// Adaptive retention on the shared volume. Agents have nothing in common there but the files'
// times, and the oldest file goes first. So a chain that seldom returns gets an earlier time.
#pragma once

#include <cstdint>

#include "absl/time/time.h"
#include "engine/kv/retention/reuse_model.h"

namespace rekindle {

// Never puts a block after its parent, and leaves alone those that other conversations have too.
struct Backdating {
  int shared_blocks = 0;
  absl::Duration own{};

  absl::Duration Of(int64_t block) const { return block < shared_blocks ? absl::Duration() : own; }
};

// `turnover` is the age at which files leave a full volume, or zero. The chain is to go as soon as
// it is worth less than the average block ever is up to that age.
Backdating BackdatingFor(const ReuseModel& model, const ReuseForecast& forecast,
                         absl::Duration turnover);

}  // namespace rekindle
