#pragma once

#include <vector>

#include "engine/program/program.h"

namespace rekindle {

// Assigns a program's values to buffers. Values share a buffer only if they have equal ValueInfo
// and are never needed at the same time, so a model needs about as many buffers as one layer has
// values. An operation's output never shares a buffer with its inputs.
struct BufferPlan {
  std::vector<ValueInfo> buffers;
  // An index into `buffers` for each of Program::values. A value that no operation names has -1,
  // except that the logits always have a buffer.
  std::vector<int> buffer_of;
};

BufferPlan PlanBuffers(const Program& program);

}  // namespace rekindle
