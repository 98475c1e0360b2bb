#pragma once

#include <map>
#include <vector>

#include "engine/cpu/forward_pass.h"
#include "engine/cpu/page_pool.h"
#include "engine/cpu/simd_kernels.h"
#include "engine/cpu/worker_pool.h"

namespace rekindle::cpu {

// Runs the operations that continue a recurrent state. A task takes some channels or columns of a
// state through all of a part's tokens, one token after another. So a token's arithmetic is the
// same in a prefill as in a decode.
class RecurrentRunner {
 public:
  // All references must outlive this. `scratch` has a row for each thread.
  RecurrentRunner(const SimdKernels& simd, const ForwardPass& pass, const PagePool& pages,
                  WorkerPool& pool, const Rows& scratch);

  void Run(const op::Conv& op);
  void Run(const op::DeltaRule& op);
  void Run(const op::StateSpace& op);

 private:
  StateLayer LayerOf(int state_layer) const;
  void Recur(const RecurrentLayer& layer, int state_layer);

  const SimdKernels simd_;
  const ForwardPass& pass_;
  const StateGroup shape_;
  const PagePool pages_;
  WorkerPool& pool_;
  const Rows scratch_;
  std::map<WeightId, std::vector<float>> taps_;  // Each convolution's, as [tap][channel].
};

}  // namespace rekindle::cpu
