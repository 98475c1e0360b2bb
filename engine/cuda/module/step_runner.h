#pragma once

#include <cstddef>
#include <map>
#include <memory>
#include <optional>
#include <vector>

#include "core/base/status.h"
#include "engine/backend.h"
#include "engine/cuda/gpu.h"
#include "engine/cuda/module/gemm_runner.h"
#include "engine/cuda/module/handles.h"
#include "engine/cuda/module/packed_step.h"
#include "engine/cuda/module/product_runner.h"
#include "engine/cuda/module/workspace.h"

namespace rekindle::cuda {

// Pinned memory that carries a step to the GPU, and its sampled tokens back.
struct StepStaging {
  MappedBuffer buffer;
  size_t capacity_bytes = 0;
  StepLayout layout;
};

// Owns the KV pool and the activations, and queues steps on one stream. Not thread-safe.
//
// A decode step, in which every row samples a token, replays the smallest CUDA graph that has
// enough rows. All graphs are captured at the start, so none is captured while serving.
class StepRunner {
 public:
  // `model` and `stream` must outlive the runner.
  static StatusOr<std::unique_ptr<StepRunner>> Create(const GpuInfo& gpu, const Model& model,
                                                      const BackendLimits& limits,
                                                      cudaStream_t stream);

  // `staging` stays in use until the stream has passed the step, even after an error.
  Status Queue(const Step& step, StepStaging& staging);

  std::byte* Block(BlockId block) const { return kv_pool_.get() + block * block_bytes_; }
  size_t block_bytes() const { return block_bytes_; }

  ValueId logits() const { return space_.logits; }

  // These return the number of tokens that the last step sampled, and one of that step's values.
  int samples() const { return samples_; }
  StatusOr<std::vector<float>> Read(ValueId value, int rows) const;

 private:
  using Graph = Owned<cudaGraphExec_t, cudaGraphExecDestroy>;

  StepRunner(const GpuInfo& gpu, const Model& model, const BackendLimits& limits,
             cudaStream_t stream);

  Status Allocate(const GpuInfo& gpu, const BackendLimits& limits);
  Status SendRopeFrequencies();
  Status CaptureGraphs(int max_rows);
  Status WarmUp(const BackendLimits& limits);
  StatusOr<Graph> Capture(const StepLayout& layout, cudaStream_t recorder);
  Status Send(const PackedStep& packed, StepStaging& staging);
  Status Forward(const StepLayout& layout, cudaStream_t stream);
  Status Sample(const StepStaging& staging);

  const Model& model_;
  const cudaStream_t stream_;
  const size_t block_bytes_;
  const bool is_hopper_;
  const int multiprocessors_;
  const StepPacker packer_;
  DeviceBuffer kv_pool_;
  Workspace space_;
  std::unique_ptr<GemmRunner> gemm_runner_;
  std::optional<ProductRunner> products_;
  std::map<int, Graph> graphs_;  // The key is the graph's number of rows.
  int samples_ = 0;
  bool all_rows_sampled_ = false;  // Whether they did in the last step.
};

}  // namespace rekindle::cuda
