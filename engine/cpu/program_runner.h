#pragma once

#include <optional>
#include <span>
#include <vector>

#include "engine/backend.h"
#include "engine/cpu/attention_runner.h"
#include "engine/cpu/expert_runner.h"
#include "engine/cpu/forward_pass.h"
#include "engine/cpu/page_pool.h"
#include "engine/cpu/product_runner.h"
#include "engine/cpu/recurrent_runner.h"
#include "engine/cpu/simd_kernels.h"
#include "engine/cpu/worker_pool.h"
#include "engine/cpu/workspace.h"

namespace rekindle::cpu {

// Runs a program's operations in order, each as one or more parallel loops. Only one thread may
// call it at a time.
class ProgramRunner {
 public:
  // All references must outlive this. The model's weights must be CpuWeights.
  ProgramRunner(const SimdKernels& simd, const Model& model, const PagePool& pages,
                WorkerPool& pool, const Workspace& space);

  // Computes one forward pass. The logits of its sampled rows go to the workspace's logits, from
  // `first_logits_row` on.
  void RunPass(std::span<const SlicePart> parts, int first_logits_row);

  // Returns [rows][width] of a value, as the last pass left it. The result is empty if the program
  // does not use the value, or if that pass had fewer rows.
  std::vector<float> Read(ValueId id, int rows) const;

 private:
  void Run(const op::Embed& op);
  void Run(const op::Norm& op);
  void Run(const op::Sum& op);
  void Run(const op::Linear& op);
  void Run(const op::GatedLinear& op);
  void Run(const op::Route& op);
  void Run(const op::Experts& op);
  void Run(const op::Rope& op) { attention_.Run(op); }
  void Run(const op::Attention& op) { attention_.Run(op); }
  void Run(const op::SigmoidGate& op);
  void Run(const op::Conv& op) { recurrent_.Run(op); }
  void Run(const op::DeltaRule& op) { recurrent_.Run(op); }
  void Run(const op::StateSpace& op) { recurrent_.Run(op); }
  void Run(const op::GatedNorm& op);
  void Run(const op::KeepRows& op);

  void MultiplyDense(ValueId in, WeightId matrix, const Epilogue& epilogue, ValueId out);
  // Returns the biases of a matrix's outputs, or null if there is no `bias`.
  const float* BiasOf(std::optional<WeightId> bias, WeightId matrix) const;

  const SimdKernels simd_;
  const Program& program_;
  WorkerPool& pool_;
  const Workspace& space_;
  ForwardPass pass_;
  ProductRunner products_;
  ExpertRunner experts_;
  AttentionRunner attention_;
  RecurrentRunner recurrent_;
};

}  // namespace rekindle::cpu
