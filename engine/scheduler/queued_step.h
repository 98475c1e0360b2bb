#pragma once

#include <vector>

#include "absl/time/time.h"
#include "core/generator.h"
#include "core/step_time.h"
#include "engine/kv/block_pool.h"
#include "engine/scheduler/scheduler_plan.h"

namespace rekindle {

// What the scheduler remembers of a step until the step has ended.
struct QueuedStep {
  // One slice, which computes the request's tokens [begin, end).
  struct Part {
    RequestId request = 0;
    int begin = 0;
    int end = 0;
    bool samples = false;           // Whether the step's results have a token for it.
    bool decodes = false;           // Whether it counts as decode, and not as prefill.
    DeviceTime* account = nullptr;  // The tenant is charged even if the request ends first.
  };

  std::vector<Part> parts;
  std::vector<BlockPin> copy_sources;  // These keep the blocks that the step copies from.
  StepWork work;
  absl::Time queued;
};

}  // namespace rekindle
