#pragma once

#include <vector>

#include "core/base/status.h"
#include "engine/backend.h"
#include "engine/cpu/page_pool.h"
#include "engine/cpu/program_runner.h"
#include "engine/cpu/simd_kernels.h"
#include "engine/cpu/worker_pool.h"
#include "engine/cpu/workspace.h"

namespace rekindle::cpu {

// Computes steps on the calling thread and on workers of its own. Only one thread may call it at a
// time.
//
// A long step is computed in several forward passes, which bounds the activations' memory and keeps
// them in the processor's caches. That changes no bit of the result.
class StepRunner {
 public:
  // `space` must have been mapped for `model` and `limits`. `model` must outlive this.
  StepRunner(const SimdKernels& simd, const Model& model, const BackendLimits& limits,
             const PagePool& pages, Workspace space);

  // A step that breaks the limits is refused before anything is written.
  StatusOr<std::vector<SampledToken>> Run(Step step);

  std::vector<float> ReadLogits() const;
  std::vector<float> ReadValue(ValueId value, int rows) const { return program_.Read(value, rows); }

 private:
  Status CheckBlock(BlockId block) const;
  Status CheckPages(const Slice& slice) const;
  Status CheckSlice(const Slice& slice) const;
  // Checks the step, and fills in the tokens that it carries from the previous one.
  Status Prepare(Step& step) const;
  // Puts the state that a slice starts from into the pages where it ends, so that the passes can
  // update it in place.
  void BeginState(const Slice& slice);
  void Forward(const Step& step);
  std::vector<SampledToken> SampleTokens(const Step& step);

  const int vocab_;
  const BackendLimits limits_;
  const KvLayout layout_;
  const CacheShape shape_;
  const PagePool pages_;
  const Workspace space_;
  WorkerPool pool_;
  ProgramRunner program_;
  std::vector<Token> sampled_;  // The tokens that the last step sampled.
};

}  // namespace rekindle::cpu
