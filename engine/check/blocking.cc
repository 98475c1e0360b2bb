#include "engine/check/blocking.h"

#include <future>
#include <numeric>
#include <utility>

namespace rekindle {
namespace {

template <typename Result, typename Start>
Result Await(Start start) {
  std::promise<Result> promise;
  std::future<Result> future = promise.get_future();
  start([promise = std::move(promise)](Result result) mutable {
    promise.set_value(std::move(result));
  });
  return future.get();
}

}  // namespace

StatusOr<std::vector<SampledToken>> RunAndWait(Backend& backend, Step step) {
  return Await<StatusOr<std::vector<SampledToken>>>(
      [&](Backend::StepDone done) { backend.Run(std::move(step), std::move(done)); });
}

Status CopyToHostAndWait(Backend& backend, BlockId block, std::span<std::byte> host) {
  return Await<Status>(
      [&](Backend::CopyDone done) { backend.CopyToHost(block, host, std::move(done)); });
}

Status CopyToDeviceAndWait(Backend& backend, std::span<const std::byte> host, BlockId block) {
  return Await<Status>(
      [&](Backend::CopyDone done) { backend.CopyToDevice(host, block, std::move(done)); });
}

Step StepOfEachToken(std::span<const Token> tokens, int begin, int end) {
  Step step;
  for (int position = begin; position < end; ++position) {
    Slice& slice = step.slices.emplace_back();
    slice.position = position;
    slice.tokens = {tokens[position]};
    slice.blocks.resize(BlocksFor(position + 1));
    std::iota(slice.blocks.begin(), slice.blocks.end(), 0);
    slice.sample.emplace();
  }
  return step;
}

}  // namespace rekindle
