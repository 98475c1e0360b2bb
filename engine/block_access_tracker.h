#pragma once

#include <cstdint>
#include <vector>

#include "core/cache_shape.h"
#include "engine/step.h"

namespace rekindle {

// Records the last step that read or wrote each block, so that a backend knows which step a copy
// must wait for. Steps are numbered from 1 as they are queued, and 0 means none. Waiting for all
// queued steps instead would hold each block's host memory for a step or two, and a cached prefix
// would then load at a small part of the link's rate. Not thread-safe.
class BlockAccessTracker {
 public:
  BlockAccessTracker(int blocks, const CacheShape& shape) : shape_(shape), last_(blocks) {}

  // Records a newly queued step and returns its number. A block outside the pool is ignored,
  // because the backend refuses to run such a step.
  int64_t Queue(const Step& step) {
    ++steps_;
    for (const BlockCopy& copy : step.copies) {
      Mark(copy.from, false);
      Mark(copy.to, true);
    }
    for (const Slice& slice : step.slices) {
      int index = 0;
      for (const BlockId block : slice.blocks)
        Mark(block, index++ >= slice.position / kBlockTokens);
      const int unwritten = shape_.window_pages * (slice.position / kBlockTokens -
                                                   shape_.FirstWindowBlock(slice.position));
      index = 0;
      for (const BlockId page : slice.window_pages) Mark(page, index++ >= unwritten);
      for (const BlockId page : slice.state_from) Mark(page, false);
      for (const BlockId page : slice.state_to) Mark(page, true);
    }
    return steps_;
  }

  int64_t LastWriter(BlockId block) const { return last_[block].writer; }
  int64_t LastUser(BlockId block) const { return last_[block].user; }

 private:
  struct Last {
    int64_t writer = 0;
    int64_t user = 0;
  };

  void Mark(BlockId block, bool writes) {
    if (block < 0 || block >= std::ssize(last_)) return;
    last_[block].user = steps_;
    if (writes) last_[block].writer = steps_;
  }

  CacheShape shape_;
  std::vector<Last> last_;
  int64_t steps_ = 0;
};

}  // namespace rekindle
