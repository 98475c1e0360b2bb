#pragma once

#include <optional>
#include <span>
#include <vector>

#include "engine/backend.h"
#include "engine/cpu/expert_runner.h"
#include "engine/cpu/layout.h"
#include "engine/cpu/product_runner.h"
#include "engine/cpu/simd_kernels.h"
#include "engine/cpu/worker_pool.h"
#include "engine/cpu/workspace.h"
#include "engine/step.h"

namespace rekindle::cpu {

// A slice, or as much of one as fits into one forward pass.
struct SlicePart {
  int position = 0;
  std::span<const Token> tokens;
  const BlockId* blocks = nullptr;
  bool samples = false;
};

// Runs a program's operations in order, each as one or more parallel loops. Only one thread may
// call it at a time.
class ProgramRunner {
 public:
  // All references must outlive this. The model's weights must be CpuWeights.
  ProgramRunner(const SimdKernels& simd, const Model& model, const KvPool& kv, WorkerPool& pool,
                const Workspace& space);

  // Computes one forward pass. The logits of its sampled rows go to the workspace's logits, from
  // `first_logits_row` on.
  void RunPass(std::span<const SlicePart> parts, int first_logits_row);

  // Returns [rows][width] of a value, as the last pass left it. The result is empty if the program
  // does not use the value, or if that pass had fewer rows.
  std::vector<float> Read(ValueId id, int rows) const;

 private:
  struct RowToken {
    Token token;
    int position;
    BlockId block;
  };

  void Run(const op::Embed& op);
  void Run(const op::Norm& op);
  void Run(const op::Linear& op);
  void Run(const op::GatedLinear& op);
  void Run(const op::Route& op);
  void Run(const op::Experts& op);
  void Run(const op::Rope& op);
  void Run(const op::Attention& op);
  void Run(const op::KeepRows& op);
  template <typename Other>
  void Run(const Other& /*op*/) {
    REKINDLE_CHECK(Other::kName.empty());
  }

  Rows ValueOf(ValueId id) const;
  int WidthOf(ValueId id) const { return program_.values[id].width; }
  int RowsOf(ValueId id) const;
  const CpuWeight& WeightOf(WeightId id) const;
  // Returns null if there is no `id`.
  const float* VectorOf(std::optional<WeightId> id, int size) const;
  KvLayer LayerOf(int kv_layer) const;

  void ComputeRotations();
  // `product` has every field set but its groups and its input.
  void MultiplyDense(ValueId in, GroupedProduct product);
  void PlanAttention(bool sampled_rows_only);

  const SimdKernels simd_;
  const Model& model_;
  const Program& program_;
  const KvPool& kv_;
  WorkerPool& pool_;
  const Workspace& space_;
  ProductRunner products_;
  ExpertRunner experts_;

  // These describe the present pass.
  std::span<const SlicePart> parts_;
  std::vector<RowToken> tokens_;
  std::vector<int> sampled_rows_;  // Indices into `tokens_`.
  int first_logits_row_ = 0;
  std::vector<AttentionTask> attention_tasks_;
};

}  // namespace rekindle::cpu
