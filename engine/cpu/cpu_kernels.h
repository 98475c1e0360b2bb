#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <vector>

#include "engine/cpu/layout.h"
#include "engine/cpu/simd_kernels.h"
#include "engine/cpu/worker_pool.h"
#include "engine/kernels.h"
#include "engine/step.h"

namespace rekindle::cpu {

// A slice, or as much of one as fits into one forward pass.
struct SlicePart {
  int position = 0;
  std::span<const Token> tokens;
  const BlockId* blocks = nullptr;
  bool samples = false;
};

// Cuts each kernel into tasks, and runs them on a WorkerPool. Tasks divide the outputs among them
// and never split a sum, so the result does not depend on the number of threads. Only one thread
// may call it at a time.
class CpuKernels final : public Kernels {
 public:
  // Returns the size that the constructor's `memory` must have for passes of at most `rows` tokens.
  static int64_t MemoryBytes(const ModelShape& shape, int rows, int threads);

  // `memory` is aligned to a cache line. All references must outlive this.
  CpuKernels(const SimdKernels& simd, const ModelShape& shape, const KvPool& kv, WorkerPool& pool,
             int rows, std::byte* memory);

  // Starts a forward pass over `parts`, which must outlive the pass. The logits of its sampled rows
  // go to `logits`.
  void BeginPass(std::span<const SlicePart> parts, const Rows& logits);

  // Returns [rows][width] of the activation, as the last pass left it.
  std::vector<float> Read(Activation activation, int rows);

  void Embed(const Weights& table) override;
  void Norm(const Weights& scale) override;
  void AddAndNorm(const Weights& scale) override;
  void MatMul(Activation in, const Weights& matrix, const Weights* bias, Activation out) override;
  void SwiGlu(const Weights& gate_up) override;
  void RotateAndStoreKv(int layer, const Weights* query_scale, const Weights* key_scale) override;
  void Attend(int layer) override;
  void KeepSampledRows() override;

 private:
  struct RowToken {
    Token token;
    int position;
    BlockId block;
  };

  Rows& buffer(Activation activation) { return buffers_[static_cast<size_t>(activation)]; }
  float* scratch(int thread) const { return scratch_.Row(thread); }
  AttentionLayer LayerOf(int layer);

  // Calls `body` for each row, with `rows_per_task` rows in each task.
  void ForEachRow(int rows_per_task, absl::FunctionRef<void(int row)> body);
  void NormRows(const Weights& scale, bool add);
  // `whole` has every field set except its ranges of rows and columns.
  void RunProduct(const MatMulTask& whole);
  void PlanAttention(bool sampled_rows_only);

  const SimdKernels simd_;
  const ModelShape& shape_;
  const KvPool& kv_;
  WorkerPool& pool_;
  std::array<Rows, static_cast<size_t>(Activation::kLogits) + 1> buffers_;
  Rows rotations_;  // One row of RotateTask::rotations for each token.
  Rows scratch_;    // One row for each thread.

  std::span<const SlicePart> parts_;
  std::vector<RowToken> tokens_;
  int rows_ = 0;
  std::vector<AttentionTask> attention_tasks_;
};

}  // namespace rekindle::cpu
