#pragma once

#include <cstdint>
#include <vector>

#include "core/base/status.h"
#include "engine/backend.h"
#include "engine/cuda/kernels/launch.h"
#include "engine/cuda/module/handles.h"
#include "engine/cuda/module/packed_step.h"

namespace rekindle::cuda {

// Holds a backend's device memory, apart from the KV pool. The buffers never move, because CUDA
// graphs point into them.
struct Workspace {
  static int64_t Bytes(const ModelShape& shape, const BackendLimits& limits,
                       const StepPacker& packer);
  static StatusOr<Workspace> Allocate(const ModelShape& shape, const BackendLimits& limits,
                                      const StepPacker& packer);

  int tokens = 0;  // The capacity, in rows, of most buffers.
  int slices = 0;  // The capacity of the buffers that hold only the rows which sample a token.

  std::byte* step = nullptr;  // The running step's arrays.
  float* residual = nullptr;  // It is FP32, because in BF16 every layer would add a rounding error.
  Bf16* normed = nullptr;
  Bf16* qkv = nullptr;
  Bf16* attended = nullptr;
  Bf16* gate_up = nullptr;
  Bf16* gated = nullptr;
  Bf16* projected = nullptr;
  float* kept_residual = nullptr;  // KeepSampledRows() gathers rows into these two.
  Bf16* kept_attended = nullptr;
  float* partials = nullptr;
  float* partial_log_sums = nullptr;
  float* logits = nullptr;
  float* edited_logits = nullptr;
  Token* sampled_tokens = nullptr;  // The tokens of the last step that sampled any.
  float* rope_frequencies = nullptr;

  std::vector<DeviceBuffer> allocations;
};

// Returns the number of elements from one of the activation's rows to the next.
int StrideOf(Activation activation, const ModelShape& shape);

}  // namespace rekindle::cuda
