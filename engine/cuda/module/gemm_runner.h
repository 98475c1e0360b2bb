#pragma once

#include <cstdint>
#include <memory>

#include "core/base/status.h"
#include "engine/cuda/gpu.h"
#include "engine/cuda/kernels/launch.h"
#include "engine/cuda/module/weights.h"

namespace rekindle::cuda {

// A general matrix multiplication: out = (in * matrix^T) * scale + bias, row-major and summed in
// FP32. `out` has a column for each of the matrix's rows, including its padding rows. Every pointer
// must be the start of an allocation.
struct Gemm {
  const Bf16* in = nullptr;
  int tokens = 0;
  // The capacity of `in` and `out`, in rows. Rows past `tokens` may be multiplied too.
  int room = 0;
  const GpuWeights* matrix = nullptr;  // It must not be tiled.
  const Bf16* bias = nullptr;          // Must be null if `out_is_float` is set.
  float scale = 1;
  void* out = nullptr;
  bool out_is_float = false;
  bool adds = false;  // Whether the result is added to what `out` holds.
};

// Runs GEMMs through cuBLASLt. They share one workspace, so they must not overlap in time. Not
// thread-safe.
class GemmRunner {
 public:
  static int64_t WorkspaceBytes(const GpuInfo& gpu);
  static StatusOr<std::unique_ptr<GemmRunner>> Create(const GpuInfo& gpu);

  virtual ~GemmRunner() = default;

  // Queues a GEMM. The algorithm that cuBLASLt chooses for a shape is kept for later calls.
  virtual Status Multiply(const Gemm& gemm, cudaStream_t stream) = 0;

  // Repeats each kind of GEMM seen so far at every size that it can take, which overwrites its
  // `out`. Without this, a step would stall whenever cuBLASLt first chooses an algorithm or loads a
  // kernel.
  virtual Status WarmUp(cudaStream_t stream) = 0;
};

}  // namespace rekindle::cuda
