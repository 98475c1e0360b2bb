#pragma once

#include <vector>

#include "engine/cpu/forward_pass.h"
#include "engine/cpu/page_pool.h"
#include "engine/cpu/simd_kernels.h"
#include "engine/cpu/worker_pool.h"
#include "engine/cpu/workspace.h"

namespace rekindle::cpu {

// Runs the operations that write and read KV.
class AttentionRunner {
 public:
  // All references must outlive this.
  AttentionRunner(const SimdKernels& simd, const ForwardPass& pass, const PagePool& pages,
                  WorkerPool& pool, const Workspace& space)
      : simd_(simd), pass_(pass), pages_(pages), pool_(pool), space_(space) {}

  // Computes the angles of RoPE for a pass that has just begun. All its layers share them.
  void ComputeRotations();

  void Run(const op::Rope& op);
  void Run(const op::Attention& op);

 private:
  KvLayer LayerOf(CacheGroup group, int kv_layer) const;
  void PlanTasks(const op::Attention& op);

  const SimdKernels simd_;
  const ForwardPass& pass_;
  const PagePool pages_;
  WorkerPool& pool_;
  const Workspace& space_;
  std::vector<AttentionTask> tasks_;
};

}  // namespace rekindle::cpu
