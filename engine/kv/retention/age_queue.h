#pragma once

#include <cstdint>
#include <limits>
#include <optional>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"

namespace rekindle {

// Finds the least recently used of a tier's numbered blocks. Keeping millions of blocks in order
// would cost memory, and time at every use. So this keeps a heap of only the oldest sixteenth, and
// scans all blocks again when those are gone. Not thread-safe.
class AgeQueue {
 public:
  // Returns a block's time of use, or nothing for a number that may not be chosen.
  using UsedNs = absl::FunctionRef<std::optional<int64_t>(int)>;

  // Reports that block `number` may be chosen from now on, or has a new time of use.
  void Offer(int number, int64_t used_ns, int numbers);
  // Returns the oldest block below `numbers` that may be chosen, if there is any.
  std::optional<int> Oldest(int numbers, UsedNs used_ns);

 private:
  using Rank = std::pair<int64_t, int>;  // A block's time of use and its number.
  static constexpr Rank kNoHorizon = {std::numeric_limits<int64_t>::max(), 0};

  bool Gather(Rank rank);
  bool Trim(int numbers);
  bool Refill(int numbers, UsedNs used_ns);

  // Every block that may be chosen and ranks before `horizon_` is in this heap. It may also hold
  // entries that are out of date, which are dropped when they reach the top.
  std::vector<Rank> oldest_;
  // No block ranks before the initial horizon, so the first Oldest() scans.
  Rank horizon_ = {std::numeric_limits<int64_t>::min(), 0};
};

}  // namespace rekindle
