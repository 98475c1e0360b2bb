#pragma once

#include "core/base/status.h"
#include "engine/backend.h"
#include "engine/cuda/kernels/launch.h"
#include "engine/cuda/module/gemm_runner.h"
#include "engine/cuda/module/packed_step.h"
#include "engine/cuda/module/product_runner.h"
#include "engine/cuda/module/workspace.h"

namespace rekindle::cuda {

// What all forward passes of one backend share.
struct ForwardPassResources {
  const Model& model;
  const Workspace& space;
  std::byte* kv_pool;  // Page p starts at p * KvLayout::page_bytes().
  GemmRunner& gemm_runner;
  const ProductRunner& products;
  bool is_hopper;
  int multiprocessors;
};

// From this many rows on, a GEMM whose result the next operation adds to the residual does that
// itself. The norm then moves half as many bytes.
inline constexpr int kAddingGemmRows = 257;

// Queues the kernels of a program's operations on a stream, for the step in Workspace::step. It
// neither allocates nor waits, so the stream may be capturing a graph. It stops at the first error.
Status QueueForwardPass(const ForwardPassResources& resources, const StepLayout& layout,
                        cudaStream_t stream);

}  // namespace rekindle::cuda
