#include "engine/cpu/cpu_backend.h"

#include <algorithm>
#include <atomic>
#include <system_error>
#include <utility>

#include "core/base/event_loop.h"
#include "engine/block_access_tracker.h"
#include "engine/cpu/page_pool.h"
#include "engine/cpu/pages.h"
#include "engine/cpu/step_runner.h"

namespace rekindle::cpu {
namespace {

class CpuBackend final : public Backend {
 public:
  CpuBackend(const SimdKernels& simd, const Model& model, const BackendLimits& limits,
             std::unique_ptr<HostMemory> kv_memory, Workspace space)
      : blocks_(limits.blocks),
        accesses_(limits.blocks, model.program.kv.shape()),
        kv_memory_(std::move(kv_memory)),
        pages_{kv_memory_->bytes().data(), static_cast<size_t>(model.program.kv.page_bytes())},
        runner_(simd, model, limits, pages_, std::move(space)) {}

  // One step is enough, because planning takes only microseconds, and a step that was planned early
  // could not include new arrivals.
  int pipeline_depth() const override { return 1; }

  void Run(Step step, StepDone done) override {
    accesses_.Queue(step);
    steps_.Post([this, step = std::move(step), done = std::move(done)]() mutable {
      StatusOr<std::vector<SampledToken>> sampled = runner_.Run(std::move(step));
      ++steps_ended_;
      done(std::move(sampled));
    });
  }

  void CopyToHost(BlockId block, std::span<std::byte> host, CopyDone done) override {
    if (Status status = CheckCopy(block, host.size()); !status.ok()) {
      return Refuse(std::move(status), std::move(done));
    }
    Copy(accesses_.LastWriter(block), pages_.Page(block), host.data(), std::move(done));
  }

  void CopyToDevice(std::span<const std::byte> host, BlockId block, CopyDone done) override {
    if (Status status = CheckCopy(block, host.size()); !status.ok()) {
      return Refuse(std::move(status), std::move(done));
    }
    Copy(accesses_.LastUser(block), host.data(), pages_.Page(block), std::move(done));
  }

  std::vector<float> ReadLogits() override { return runner_.ReadLogits(); }
  std::vector<float> ReadValue(ValueId value, int rows) override {
    return runner_.ReadValue(value, rows);
  }

 private:
  Status CheckCopy(BlockId block, size_t host_bytes) const {
    if (block >= 0 && block < blocks_ && host_bytes >= pages_.page_bytes) return OkStatus();
    return InvalidArgument(
        "cannot copy block {} with {} bytes of host memory: the pool has {} of {}", block,
        host_bytes, blocks_, pages_.page_bytes);
  }

  void Refuse(Status status, CopyDone done) {
    copies_.Post([status = std::move(status), done = std::move(done)]() mutable { done(status); });
  }

  void Copy(int64_t after_step, const std::byte* from, std::byte* to, CopyDone done) {
    Task copy = [this, from, to, done = std::move(done)]() mutable {
      std::copy_n(from, pages_.page_bytes, to);
      done(OkStatus());
    };
    if (after_step <= steps_ended_) return copies_.Post(std::move(copy));
    // That step has not ended, so the copy first waits in line behind the queued steps.
    steps_.Post([this, copy = std::move(copy)]() mutable { copies_.Post(std::move(copy)); });
  }

  const int blocks_;
  BlockAccessTracker accesses_;
  std::atomic<int64_t> steps_ended_ = 0;
  const std::unique_ptr<HostMemory> kv_memory_;
  const PagePool pages_;
  StepRunner runner_;
  EventLoop copies_{"cpu-copy"};
  EventLoop steps_{"cpu-step"};  // It posts to `copies_`, so it is destroyed first.
};

Status CheckKvGroup(const KvGroup& group) {
  if (group.layers == 0) return OkStatus();
  if (std::min({group.layers, group.heads, group.kv_heads, group.head_size}) < 1) {
    return InvalidArgument("every dimension of attention must be positive");
  }
  if (group.head_size % kChunkColumns != 0) {
    return Unimplemented("head size {} is not a multiple of {}", group.head_size, kChunkColumns);
  }
  if (group.heads % group.kv_heads != 0) {
    return InvalidArgument("{} KV heads do not divide {} heads", group.kv_heads, group.heads);
  }
  return OkStatus();
}

Status CheckStateGroup(const StateGroup& state) {
  if (state.layers == 0) return OkStatus();
  if (std::min({state.layers, state.heads, state.key_heads, state.key_size, state.value_size}) <
      1) {
    return InvalidArgument("every dimension of a recurrent state must be positive");
  }
  if (state.key_size % kChunkColumns != 0 || state.value_size % kChunkColumns != 0) {
    return Unimplemented("a recurrent state's sizes, {} and {}, are not both multiples of {}",
                         state.key_size, state.value_size, kChunkColumns);
  }
  if (state.heads % state.key_heads != 0) {
    return InvalidArgument("{} key heads do not divide {} heads", state.key_heads, state.heads);
  }
  if (state.conv_taps < 2 || state.conv_taps > kMaxConvTaps) {
    return Unimplemented("a convolution has {} taps, but may have 2 to {}", state.conv_taps,
                         kMaxConvTaps);
  }
  return OkStatus();
}

Status CheckModel(const Model& model) {
  const Program& program = model.program;
  const KvLayout& kv = program.kv;
  if (program.vocab < 1 || std::max(kv.full.layers, kv.window.layers) < 1) {
    return InvalidArgument("a model must have a vocabulary and a layer of attention");
  }
  if (kv.full.window_tokens != 0 || (kv.window.layers > 0 && kv.window.window_tokens < 1)) {
    return InvalidArgument("the window group must have a window, and the full group none");
  }
  RETURN_IF_ERROR(CheckKvGroup(kv.full));
  RETURN_IF_ERROR(CheckKvGroup(kv.window));
  RETURN_IF_ERROR(CheckStateGroup(kv.state));
  for (const Op& op : program.ops) {
    const auto* rope = std::get_if<op::Rope>(&op);
    if (rope == nullptr) continue;
    const int64_t rotated = 2 * std::ssize(program.rope_frequencies[rope->frequencies]);
    if (rotated > kv[rope->group].head_size || rotated % kChunkColumns != 0) {
      return InvalidArgument("head size {} does not go with {} RoPE frequencies",
                             kv[rope->group].head_size, rotated / 2);
    }
  }
  const auto is_ours = [](const auto& weight) {
    return dynamic_cast<const CpuWeight*>(weight.get()) != nullptr;
  };
  if (model.weights.size() != program.weights.size() ||
      !std::ranges::all_of(model.weights, is_ours)) {
    return InvalidArgument("the model's weights were not all uploaded to the CPU");
  }
  return OkStatus();
}

}  // namespace

StatusOr<std::unique_ptr<Backend>> NewBackend(const SimdKernels& simd, const Model& model,
                                              const BackendLimits& limits) {
  RETURN_IF_ERROR(CheckModel(model));
  if (std::min({limits.blocks, limits.step_tokens, limits.step_slices, limits.context_tokens,
                limits.threads}) < 1) {
    return InvalidArgument(
        "limits must be positive: {} blocks, {} tokens and {} slices a step, context {}, {} "
        "threads",
        limits.blocks, limits.step_tokens, limits.step_slices, limits.context_tokens,
        limits.threads);
  }
  ASSIGN_OR_RETURN(auto kv_memory, MapBlockPages(model.program.kv.page_bytes() * limits.blocks));
  ASSIGN_OR_RETURN(Workspace space, MapWorkspace(model.program, limits));
  try {
    return std::make_unique<CpuBackend>(simd, model, limits, std::move(kv_memory),
                                        std::move(space));
  } catch (const std::system_error& error) {
    return ResourceExhausted("cannot start {} threads: {}", limits.threads, error.what());
  }
}

}  // namespace rekindle::cpu
