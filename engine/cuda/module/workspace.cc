#include "engine/cuda/module/workspace.h"

#include <utility>

#include "engine/cuda/module/weights.h"

namespace rekindle::cuda {
namespace {

// Calls `visit(pointer, elements)` for each buffer.
template <typename Visit>
void ForEachBuffer(Workspace& space, const ModelShape& shape, const BackendLimits& limits,
                   const StepPacker& packer, Visit visit) {
  using enum Activation;
  const int64_t tokens = limits.step_tokens;
  const int64_t slices = limits.step_slices;
  const int64_t partial_heads = int64_t{packer.MaxPartialRows()} * shape.kv_heads;
  const auto stride = [&](Activation activation) { return StrideOf(activation, shape); };
  visit(space.step, packer.MaxDeviceBytes());
  visit(space.residual, tokens * stride(kResidual));
  visit(space.normed, tokens * stride(kNormed));
  visit(space.qkv, tokens * stride(kQkv));
  visit(space.attended, tokens * stride(kAttended));
  visit(space.gate_up, tokens * stride(kGated) * 2);
  visit(space.gated, tokens * stride(kGated));
  visit(space.projected, tokens * stride(kProjected));
  visit(space.kept_residual, slices * stride(kResidual));
  visit(space.kept_attended, slices * stride(kAttended));
  visit(space.partials, partial_heads * shape.head_size);
  visit(space.partial_log_sums, partial_heads);
  visit(space.logits, slices * stride(kLogits));
  visit(space.edited_logits, slices * stride(kLogits));
  visit(space.sampled_tokens, slices);
  visit(space.rope_frequencies, shape.head_size / 2);
}

}  // namespace

int64_t Workspace::Bytes(const ModelShape& shape, const BackendLimits& limits,
                         const StepPacker& packer) {
  Workspace unused;
  int64_t total = 0;
  ForEachBuffer(unused, shape, limits, packer,
                [&]<typename T>(T*, int64_t elements) { total += elements * sizeof(T); });
  return total;
}

StatusOr<Workspace> Workspace::Allocate(const ModelShape& shape, const BackendLimits& limits,
                                        const StepPacker& packer) {
  Workspace space;
  space.tokens = limits.step_tokens;
  space.slices = limits.step_slices;
  Status status;
  ForEachBuffer(space, shape, limits, packer, [&]<typename T>(T*& pointer, int64_t elements) {
    StatusOr<DeviceBuffer> buffer = AllocateDevice(elements * sizeof(T), "a step's activations");
    if (!buffer.ok()) return status.Update(buffer.status());
    pointer = reinterpret_cast<T*>(space.allocations.emplace_back(*std::move(buffer)).get());
  });
  RETURN_IF_ERROR(status);
  return space;
}

int StrideOf(Activation activation, const ModelShape& shape) {
  return RoundUp(ActivationWidth(activation, shape), kWidthMultiple);
}

}  // namespace rekindle::cuda
