#pragma once

#include <cstdint>
#include <vector>

#include "core/base/status.h"
#include "engine/backend.h"
#include "engine/cuda/kernels/launch.h"
#include "engine/cuda/module/handles.h"
#include "engine/cuda/module/packed_step.h"

namespace rekindle::cuda {

// A backend's device memory, apart from the KV pool. It never moves, since graphs point into it.
struct Workspace {
  static int64_t Bytes(const ModelShape& shape, const BackendLimits& limits,
                       const StepPacker& packer);
  static StatusOr<Workspace> Allocate(const ModelShape& shape, const BackendLimits& limits,
                                      const StepPacker& packer);

  int tokens = 0;  // The rows of most buffers,
  int slices = 0;  // and of those that hold only rows which draw.

  std::byte* step = nullptr;  // The running step's arrays.
  float* residual = nullptr;  // Not BF16: every layer would add its rounding.
  Bf16* normed = nullptr;
  Bf16* qkv = nullptr;
  Bf16* attended = nullptr;
  Bf16* gate_up = nullptr;
  Bf16* gated = nullptr;
  Bf16* projected = nullptr;
  float* kept_residual = nullptr;  // Where KeepSampledRows() gathers to.
  Bf16* kept_attended = nullptr;
  float* partials = nullptr;
  float* partial_log_sums = nullptr;
  float* logits = nullptr;
  float* edited_logits = nullptr;
  Token* sampled_tokens = nullptr;  // By the last step that drew.
  float* rope_frequencies = nullptr;

  std::vector<DeviceBuffer> allocations;
};

// The elements from one of the activation's rows to the next.
int StrideOf(Activation activation, const ModelShape& shape);

}  // namespace rekindle::cuda
