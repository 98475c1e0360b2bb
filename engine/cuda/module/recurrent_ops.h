// Queues the kernels of a recurrent layer's operations. `rows` is the positive number of rows that
// the operation writes.
#pragma once

#include "core/base/status.h"
#include "engine/cuda/module/pass_context.h"

namespace rekindle::cuda {

Status QueueOp(const PassContext& pass, const op::Conv& op, int rows);
Status QueueOp(const PassContext& pass, const op::DeltaRule& op, int rows);
Status QueueOp(const PassContext& pass, const op::StateSpace& op, int rows);
Status QueueOp(const PassContext& pass, const op::GatedNorm& op, int rows);

}  // namespace rekindle::cuda
