// Adaptive eviction on the shared volume. Agents share nothing there but the times of the files,
// and the oldest file is evicted first. So a chain (the blocks of one request) that is unlikely to
// be used again is backdated: its files get an earlier time than that of their use.
#pragma once

#include <cstdint>

#include "absl/time/time.h"
#include "engine/kv/retention/reuse_model.h"

namespace rekindle {

// Says how far each block of a chain is backdated. The first `shared_blocks` are not, because other
// conversations have them too. No block ends up with a later time than the one before it.
struct Backdating {
  int shared_blocks = 0;
  absl::Duration own{};  // How far the remaining blocks are backdated.

  absl::Duration Of(int64_t block) const { return block < shared_blocks ? absl::Duration() : own; }
};

// `turnover` is the age at which files leave a full volume, or zero if it is not full. A block's
// worth is the compute time that keeping it is expected to save per second, and changes with its
// age. The threshold is the lowest worth that an average block has during a whole turnover. The
// chain is backdated so that it leaves at the age at which its own worth falls below that.
Backdating BackdatingFor(const ReuseModel& model, const ReuseForecast& forecast,
                         absl::Duration turnover);

}  // namespace rekindle
