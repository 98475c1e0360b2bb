#include "tools/doctor/step_timer.h"

#include <algorithm>
#include <deque>
#include <future>
#include <random>
#include <utility>

#include "core/base/clock.h"
#include "engine/check/blocking.h"
#include "engine/check/forward_check.h"

namespace rekindle::doctor {
namespace {

// Tracks the calls to a backend that have not yet called back, oldest first.
class InFlight {
 public:
  auto Add() {
    std::promise<Status> promise;
    calls_.push_back(promise.get_future());
    return [promise = std::move(promise)](const auto& result) mutable {
      promise.set_value(StatusOf(result));
    };
  }

  // Returns the first error so far.
  Status WaitUntilAtMost(size_t count) {
    for (; calls_.size() > count; calls_.pop_front()) status_.Update(calls_.front().get());
    return status_;
  }

 private:
  static Status StatusOf(const Status& status) { return status; }
  static Status StatusOf(const StatusOr<std::vector<SampledToken>>& tokens) {
    return tokens.status();
  }

  std::deque<std::future<Status>> calls_;
  Status status_;
};

Step StepOf(const StepShape& step_shape, const Program& program) {
  const CacheShape shape = program.kv.shape();
  Step step;
  BlockId next_block = 0;
  std::mt19937 random;
  size_t counted = 0;
  const auto add = [&](int position, int tokens) {
    Slice& slice = step.slices.emplace_back();
    slice.position = position;
    for (int i = 0; i < tokens; ++i) {
      const size_t number = step_shape.counts_tokens ? counted++ : random();
      slice.tokens.push_back(static_cast<Token>(number % program.vocab));
    }
    AssignPages(shape, slice, [&](int /*n*/) { return next_block++; });
    SampleSpec& sample = slice.sample.emplace();
    sample.temperature = step_shape.top_p > 0 ? 1 : 0;
    sample.top_p = step_shape.top_p > 0 ? step_shape.top_p : 1;
    sample.uniform = 0.5;
  };
  for (int i = 0; i < step_shape.streams; ++i) add(step_shape.context - 1, 1);
  if (step_shape.prompt_tokens > 0) add(step_shape.prompt_position, step_shape.prompt_tokens);
  return step;
}

// Returns random bits that read as modest numbers in BF16 and FP16, and so also as the scales of
// 8-bit KV and as an FP32 state. Zeros would make the device seem faster than it is, because its
// clock depends on the power that it draws, and because untouched host pages all map to one page.
StatusOr<std::unique_ptr<HostMemory>> RandomKv(Device& device, int64_t size_bytes) {
  ASSIGN_OR_RETURN(std::unique_ptr<HostMemory> memory, device.AllocateHost(size_bytes));
  std::mt19937_64 random;
  std::generate_n(reinterpret_cast<uint64_t*>(memory->bytes().data()), size_bytes / 8,
                  [&] { return (random() & 0x83ff83ff83ff83ff) | 0x3c003c003c003c00; });
  return memory;
}

int64_t BlockBytes(const Model& model) { return model.program.kv.page_bytes(); }

}  // namespace

StepShape StepShape::ClosedLoop(int streams, int input_tokens, int output_tokens) {
  const int slice = streams * input_tokens / output_tokens;
  return {.streams = streams,
          .context = input_tokens + output_tokens / 2,
          .prompt_tokens = slice,
          .prompt_position = std::max(0, input_tokens - slice) / 2,
          .input_tokens = input_tokens,
          .output_tokens = output_tokens};
}

std::string StepShape::Name() const {
  if (output_tokens > 0) {
    return fmt::format("{} clients, {} in, {} out", streams, input_tokens, output_tokens);
  }
  return streams > 0 ? fmt::format("decode {} x {}", streams, context)
                     : fmt::format("prefill {}", prompt_tokens);
}

StatusOr<absl::Duration> StepTimer::Time(const Model& model, const StepShape& step_shape) const {
  const Step step = StepOf(step_shape, model.program);
  BackendLimits limits = LimitsFor({step});
  limits.threads = threads;
  ASSIGN_OR_RETURN(const auto kv, RandomKv(device, BlockBytes(model)));
  ASSIGN_OR_RETURN(const auto backend, device.NewBackend(model, limits));
  InFlight calls;
  for (BlockId block = 0; block < limits.blocks; ++block) {
    backend->CopyToDevice(kv->bytes(), block, calls.Add());
  }
  RETURN_IF_ERROR(calls.WaitUntilAtMost(0));

  // The clock starts when the first step, which warms up, has ended.
  const size_t ahead = backend->pipeline_depth() - 1;
  for (size_t i = 0; i < ahead; ++i) backend->Run(step, calls.Add());
  absl::Time start;
  for (int timed = 0;; ++timed) {
    backend->Run(step, calls.Add());
    RETURN_IF_ERROR(calls.WaitUntilAtMost(ahead));
    const absl::Time now = MonotonicNow();
    if (timed == 0) {
      start = now;
    } else if (now - start >= min_time) {
      return (now - start) / timed;
    }
  }
}

StatusOr<LinkRates> StepTimer::MeasureLink(const Model& model, int64_t size_bytes) const {
  const int64_t block_bytes = BlockBytes(model);
  const auto blocks = static_cast<int>(std::max<int64_t>(1, size_bytes / block_bytes));
  ASSIGN_OR_RETURN(const auto host, RandomKv(device, blocks * block_bytes));
  ASSIGN_OR_RETURN(const auto backend, device.NewBackend(model, {blocks, 1, 1, 1}));
  LinkRates best;
  InFlight calls;
  for (const bool to_host : {false, true, false, true}) {
    const absl::Time start = MonotonicNow();
    for (BlockId block = 0; block < blocks; ++block) {
      const std::span<std::byte> bytes = host->bytes().subspan(block * block_bytes, block_bytes);
      if (to_host) {
        backend->CopyToHost(block, bytes, calls.Add());
      } else {
        backend->CopyToDevice(bytes, block, calls.Add());
      }
    }
    RETURN_IF_ERROR(calls.WaitUntilAtMost(0));
    double& rate = to_host ? best.to_host : best.to_device;
    rate = std::max(rate, static_cast<double>(blocks * block_bytes) /
                              absl::ToDoubleSeconds(MonotonicNow() - start));
  }
  return best;
}

}  // namespace rekindle::doctor
