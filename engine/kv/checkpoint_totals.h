#pragma once

#include <cstdint>

namespace rekindle {

// Counts what has become of checkpoints since an engine started. All are zero for a plain model.
struct CheckpointTotals {
  int64_t taken = 0;    // The checkpoints that requests have made and offered to the store.
  int64_t skipped = 0;  // Those of prompts that were given up because no pages were available.
  int64_t evicted = 0;  // Those at the ends of answers whose pages running requests had needed.
  // The requests whose cached blocks went beyond their latest checkpoint, and the tokens between.
  int64_t absent = 0;
  int64_t absent_tokens = 0;
  // The requests that resumed earlier than planned because a load missed, and the tokens between.
  int64_t failed = 0;
  int64_t failed_tokens = 0;
};

}  // namespace rekindle
