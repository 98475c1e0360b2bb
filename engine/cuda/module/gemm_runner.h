#pragma once

#include <cstdint>
#include <memory>

#include "core/base/status.h"
#include "engine/cuda/gpu.h"
#include "engine/cuda/kernels/launch.h"
#include "engine/cuda/module/weights.h"

namespace rekindle::cuda {

// out = in * matrix^T + bias, row-major, summed in FP32. `out` is as wide as the matrix has rows,
// with their padding. Every pointer is the start of an allocation.
struct Gemm {
  const Bf16* in = nullptr;
  int tokens = 0;
  int room = 0;  // The rows of `in` and `out`. Those past `tokens` may be multiplied too.
  const GpuWeights* matrix = nullptr;
  const Bf16* bias = nullptr;  // Null if `out_is_float`.
  void* out = nullptr;
  bool out_is_float = false;
  bool adds = false;  // To what `out` holds.
};

// Matrix products through cuBLASLt. They share one workspace, so they must not overlap in time.
// Not thread-safe.
class GemmRunner {
 public:
  static int64_t WorkspaceBytes(const GpuInfo& gpu);
  static StatusOr<std::unique_ptr<GemmRunner>> Create(const GpuInfo& gpu);

  virtual ~GemmRunner() = default;

  // Remembers the algorithm that cuBLASLt chooses for each shape.
  virtual Status Multiply(const Gemm& gemm, cudaStream_t stream) = 0;

  // Repeats each kind of product so far at every size that it can take, spoiling its `out`. Else a
  // step would wait whenever cuBLASLt first chooses an algorithm, or loads one of its kernels.
  virtual Status WarmUp(cudaStream_t stream) = 0;
};

}  // namespace rekindle::cuda
