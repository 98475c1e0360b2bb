// Queues the kernels of the operations that multiply by weights. `rows` is the positive number of
// rows that the operation writes.
#pragma once

#include "core/base/status.h"
#include "engine/cuda/module/pass_context.h"

namespace rekindle::cuda {

Status QueueOp(const PassContext& pass, const op::Linear& op, int rows);
Status QueueOp(const PassContext& pass, const op::GatedLinear& op, int rows);
Status QueueOp(const PassContext& pass, const op::Route& op, int rows);
Status QueueOp(const PassContext& pass, const op::Experts& op, int rows);

// Returns the product of `op` as the GEMM runner takes it.
Gemm GemmOf(const PassContext& pass, const op::Linear& op);

}  // namespace rekindle::cuda
