#include "engine/cuda/module/recurrent_ops.h"

namespace rekindle::cuda {

Status QueueOp(const PassContext& /*pass*/, const op::Conv& /*op*/, int /*rows*/) {
  return Unimplemented("CUDA cannot run Conv");
}

Status QueueOp(const PassContext& /*pass*/, const op::DeltaRule& /*op*/, int /*rows*/) {
  return Unimplemented("CUDA cannot run DeltaRule");
}

Status QueueOp(const PassContext& /*pass*/, const op::StateSpace& /*op*/, int /*rows*/) {
  return Unimplemented("CUDA cannot run StateSpace");
}

Status QueueOp(const PassContext& /*pass*/, const op::GatedNorm& /*op*/, int /*rows*/) {
  return Unimplemented("CUDA cannot run GatedNorm");
}

}  // namespace rekindle::cuda
