// Queues the kernels that write and read KV. `rows` is the positive number of rows that the
// operation writes.
#pragma once

#include "core/base/status.h"
#include "engine/cuda/module/pass_context.h"

namespace rekindle::cuda {

// Call it on a GPU before the first pass of a model there.
Status PrepareAttention(const KvLayout& kv, bool is_hopper);

Status QueueOp(const PassContext& pass, const op::Rope& op, int rows);
Status QueueOp(const PassContext& pass, const op::Attention& op, int rows);

}  // namespace rekindle::cuda
