#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include "core/base/status.h"
#include "engine/cuda/kernels/launch.h"
#include "engine/cuda/module/gemm_runner.h"
#include "engine/cuda/module/packed_step.h"
#include "engine/cuda/module/workspace.h"
#include "engine/kernels.h"

namespace rekindle::cuda {

// What all forward passes of one backend share.
struct ForwardPassResources {
  const ModelShape& shape;
  const Workspace& space;
  Bf16* kv_pool;
  GemmRunner& gemm_runner;
  bool is_hopper;
  int multiprocessors;
};

// From this many rows on, the GEMM of a projection adds its result to the residual itself. The norm
// that follows then moves half as many bytes.
inline constexpr int kAddingGemmRows = 257;

// Queues the kernels of one forward pass on a stream, for the step in Workspace::step. It neither
// allocates nor waits, so the stream may be capturing a graph. Not thread-safe.
class ForwardPass final : public Kernels {
 public:
  ForwardPass(const ForwardPassResources& resources, const StepLayout& layout, cudaStream_t stream);

  // Queues a projection that is still held back, and returns the first error. After an error, no
  // call queues anything.
  Status Finish();

  // Address() returns where the calls so far have left an activation. IsFloat() says whether it is
  // FP32 there, rather than BF16.
  void* Address(Activation activation) const;
  static bool IsFloat(Activation activation) {
    return activation == Activation::kResidual || activation == Activation::kLogits;
  }

  void Embed(const Weights& table) override;
  void Norm(const Weights& scale) override { Norm(nullptr, scale); }
  void AddAndNorm(const Weights& scale) override;
  void MatMul(Activation in, const Weights& matrix, const Weights* bias, Activation out) override;
  void SwiGlu(const Weights& gate_up) override;
  void RotateAndStoreKv(int layer, const Weights* query_scale, const Weights* key_scale) override;
  void Attend(int layer) override;
  void KeepSampledRows() override;

 private:
  // Every kernel call begins with this. It returns false after an error, or if no rows are left.
  bool Proceed() { return Finish().ok() && rows_ > 0; }
  void Launched(cudaError_t error, std::string_view kernel);
  void Norm(const Bf16* addend, const Weights& scale);
  KvLayer Layer(int layer) const;

  const ModelShape& shape_;
  const Workspace& space_;
  Bf16* const kv_pool_;
  GemmRunner& gemm_runner_;
  const bool is_hopper_;
  const int multiprocessors_;
  const StepLayout layout_;
  const cudaStream_t stream_;

  int rows_;
  int room_;  // The capacity, in rows, of the buffers now in use.
  float* residual_;
  Bf16* attended_;
  // A projection is held back, because it can add to the residual if AddAndNorm() comes next.
  std::optional<Gemm> projection_;
  Status status_;
};

}  // namespace rekindle::cuda
