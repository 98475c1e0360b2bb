// The backend has three CUDA streams: for steps, for loads from the host, and for stores to it. A
// copy waits for the event of the last step that touches its block. Steps never wait for copies,
// because the engine uses a block only after the copy's callback.
#include "engine/cuda/module/cuda_backend.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <mutex>
#include <utility>
#include <vector>

#include "engine/block_access_tracker.h"
#include "engine/cuda/kernels/products/activation_launch.h"
#include "engine/cuda/kernels/recurrent/recurrent_launch.h"
#include "engine/cuda/module/attention_ops.h"
#include "engine/cuda/module/callback_stream.h"
#include "engine/cuda/module/handles.h"
#include "engine/cuda/module/step_runner.h"
#include "engine/cuda/module/weights.h"
#include "engine/cuda/support.h"

namespace rekindle::cuda {
namespace {

static_assert(kCudaWidthMultiple == kWidthMultiple && kCudaMostTiledColumns == kMostTiledColumns);

class CudaBackend final : public Backend {
 public:
  CudaBackend(int gpu, int blocks, const CacheShape& shape)
      : gpu_(gpu), blocks_(blocks), usage_(blocks, shape) {}
  ~CudaBackend() override { UseGpu(gpu_).IgnoreError(); }

  Status Start(const GpuInfo& gpu, const Model& model, const BackendLimits& limits) {
    RETURN_IF_ERROR(UseGpu(gpu_));
    RETURN_IF_ERROR(PrepareAttention(model.program.kv, IsHopper(gpu.compute_capability)));
    if (IsHopper(gpu.compute_capability)) {
      RETURN_IF_ERROR(Check(PrepareFusedSwiGlu(), "preparing SwiGLU"));
    }
    if (model.program.kv.state.layers > 0) {
      const auto prepare = IsHopper(gpu.compute_capability) ? PrepareHopperScan : PrepareWarpScan;
      RETURN_IF_ERROR(Check(prepare(), "preparing the scan of chunks"));
    }
    for (Event& event : step_ends_) {
      ASSIGN_OR_RETURN(event, NewEvent());
    }
    ASSIGN_OR_RETURN(steps_, CallbackStream::Create(gpu_, error_));
    ASSIGN_OR_RETURN(loads_, CallbackStream::Create(gpu_, error_));
    ASSIGN_OR_RETURN(stores_, CallbackStream::Create(gpu_, error_));
    ASSIGN_OR_RETURN(runner_, StepRunner::Create(gpu, model, limits, steps_->stream()));
    return OkStatus();
  }

  int pipeline_depth() const override { return 2; }

  void Run(Step step, StepDone done) override {
    StepStaging staging = TakeStaging();
    const int64_t number = usage_.Queue(step);
    Attempt([&] {
      RETURN_IF_ERROR(runner_->Queue(step, staging));
      return Check(cudaEventRecord(EndOf(number), steps_->stream()), "recording a step's end");
    });
    steps_->WhenDone(
        [this, staging = std::move(staging), done = std::move(done)](Status status) mutable {
          StatusOr<std::vector<SampledToken>> result = std::vector<SampledToken>();
          if (status.ok()) {
            result = UnpackSamples(staging.layout, staging.buffer.get());
          } else {
            result = std::move(status);
          }
          ReturnStaging(std::move(staging));
          ++steps_ended_;
          done(std::move(result));
        });
  }

  void CopyToHost(BlockId block, std::span<std::byte> host, CopyDone done) override {
    Attempt([&] {
      RETURN_IF_ERROR(CheckCopy(block, host.size()));
      RETURN_IF_ERROR(WaitForStep(*stores_, usage_.LastWriter(block)));
      return CopyInPieces(host, [&](size_t at, size_t size) {
        return cudaMemcpyAsync(&host[at], runner_->Block(block) + at, size, cudaMemcpyDeviceToHost,
                               stores_->stream());
      });
    });
    stores_->WhenDone(std::move(done));
  }

  void CopyToDevice(std::span<const std::byte> host, BlockId block, CopyDone done) override {
    Attempt([&] {
      RETURN_IF_ERROR(CheckCopy(block, host.size()));
      RETURN_IF_ERROR(WaitForStep(*loads_, usage_.LastUser(block)));
      return CopyInPieces(host, [&](size_t at, size_t size) {
        return cudaMemcpyAsync(runner_->Block(block) + at, &host[at], size, cudaMemcpyHostToDevice,
                               loads_->stream());
      });
    });
    loads_->WhenDone(std::move(done));
  }

  std::vector<float> ReadLogits() override {
    return ReadValue(runner_->logits(), runner_->samples());
  }

  std::vector<float> ReadValue(ValueId value, int rows) override {
    std::vector<float> values;
    Attempt([&]() -> Status {
      ASSIGN_OR_RETURN(values, runner_->Read(value, rows));
      return OkStatus();
    });
    return values;
  }

 private:
  // Runs `action` unless the backend has failed. An error from it reaches the caller through the
  // next callback.
  template <typename Action>
  void Attempt(Action action) {
    if (error_.Update(UseGpu(gpu_)).ok()) error_.Update(action()).IgnoreError();
  }

  Status CheckCopy(BlockId block, size_t host_bytes) const {
    if (block < 0 || block >= blocks_ || host_bytes < runner_->block_bytes()) {
      return InvalidArgument("cannot copy block {} with {} bytes: the pool has {} of {} bytes",
                             block, host_bytes, blocks_, runner_->block_bytes());
    }
    return OkStatus();
  }

  template <typename Copy>
  Status CopyInPieces(std::span<const std::byte> host, Copy copy) const {
    host = host.first(runner_->block_bytes());
    for (size_t at = 0; at < host.size();) {
      const size_t size = FirstPinnedPiece(host.subspan(at));
      RETURN_IF_ERROR(Check(copy(at, size), "copying a block"));
      at += size;
    }
    return OkStatus();
  }

  // Returns the event that marks a step's end. A later step may have reused the event, which only
  // makes a wait longer.
  cudaEvent_t EndOf(int64_t step) const { return step_ends_[step % step_ends_.size()].get(); }

  Status WaitForStep(const CallbackStream& copies, int64_t step) const {
    if (step <= steps_ended_) return OkStatus();
    return Check(cudaStreamWaitEvent(copies.stream(), EndOf(step), 0), "ordering a copy");
  }

  StepStaging TakeStaging() {
    const std::lock_guard lock(staging_mutex_);
    if (spare_staging_.empty()) return {};
    StepStaging staging = std::move(spare_staging_.back());
    spare_staging_.pop_back();
    return staging;
  }

  void ReturnStaging(StepStaging staging) {
    const std::lock_guard lock(staging_mutex_);
    spare_staging_.push_back(std::move(staging));
  }

  const int gpu_;
  const int blocks_;
  BlockAccessTracker usage_;
  FirstError error_;
  std::mutex staging_mutex_;
  std::vector<StepStaging> spare_staging_;
  std::array<Event, 2> step_ends_;
  std::atomic<int64_t> steps_ended_ = 0;
  std::unique_ptr<StepRunner> runner_;
  // The streams are declared last, so that they drain while everything that their work uses exists.
  std::unique_ptr<CallbackStream> steps_;
  std::unique_ptr<CallbackStream> loads_;
  std::unique_ptr<CallbackStream> stores_;
};

}  // namespace

StatusOr<std::unique_ptr<Backend>> NewBackend(const GpuInfo& gpu, const Model& model,
                                              const BackendLimits& limits) {
  RETURN_IF_ERROR(CheckCudaSupport(model.program));
  if (std::min({limits.blocks, limits.step_tokens, limits.step_slices, limits.context_tokens}) <
      1) {
    return InvalidArgument("a backend needs room for at least one block, token and slice");
  }
  auto backend = std::make_unique<CudaBackend>(gpu.index, limits.blocks, model.program.kv.shape());
  RETURN_IF_ERROR(backend->Start(gpu, model, limits));
  return backend;
}

}  // namespace rekindle::cuda
