#pragma once

#include <cstdint>
#include <vector>

#include "engine/cpu/cpu_weight.h"
#include "engine/cpu/layout.h"
#include "engine/cpu/product_runner.h"
#include "engine/cpu/simd_kernels.h"
#include "engine/cpu/worker_pool.h"
#include "engine/cpu/workspace.h"

namespace rekindle::cpu {

// The operands of op::Experts.
struct ExpertLayer {
  int tokens = 0;
  int experts = 0;
  int chosen = 0;  // The experts that each token has chosen.
  const CpuWeight* gate_up = nullptr;
  const float* gate_up_bias = nullptr;  // This and the other vectors may be null.
  Activation activation;
  const CpuWeight* down = nullptr;
  const float* down_bias = nullptr;
  Rows in;
  Rows routing;
  Rows shared;  // Its data is null if there is no shared expert.
  const float* shared_gate = nullptr;
  Rows out;
};

// Computes op::Experts. A choice is one token's use of one expert. The choices are sorted by
// expert, so that each expert multiplies all of its tokens at once. They are then computed in
// waves, each of as many experts as fit in the workspace.
//
// A token's results are added in the order of its experts' numbers, however the waves fall. So the
// sum does not depend on the other tokens.
class ExpertRunner {
 public:
  // All references must outlive this.
  ExpertRunner(const SimdKernels& simd, WorkerPool& pool, ProductRunner& products,
               const Workspace& space);

  void Run(const ExpertLayer& layer);

 private:
  void SortChoices(const ExpertLayer& layer);
  // Plans the wave that starts at sorted choice `first`, and returns the choice after its last.
  int PlanWave(const ExpertLayer& layer, int first);
  Rows MultiplyWave(const ExpertLayer& layer);
  void AddWave(const ExpertLayer& layer, const Rows& results, bool is_first);

  const SimdKernels simd_;
  WorkerPool& pool_;
  ProductRunner& products_;
  const Workspace& space_;

  // A choice is numbered token * chosen + its place among the token's experts.
  std::vector<int> expert_of_;  // By choice.
  std::vector<int> sorted_;     // The choices, in order of expert.
  std::vector<int> ends_;       // By expert, where its choices end in `sorted_`.

  // These describe the present wave.
  std::vector<RowGroup> groups_;
  std::vector<int32_t> token_of_;  // By row.
  std::vector<int> row_of_;        // By choice. It is -1 for a choice of another wave.
};

}  // namespace rekindle::cpu
