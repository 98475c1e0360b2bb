#include "engine/check/blocking.h"

#include <future>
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

int PagesOfSequence(const CacheShape& shape, int tokens) {
  return shape.state_pages + BlocksFor(tokens) * (shape.full_pages + shape.window_pages);
}

void AssignPages(const CacheShape& shape, Slice& slice,
                 const std::function<BlockId(int n)>& page_of) {
  slice.blocks.clear();
  slice.window_pages.clear();
  slice.state_to.clear();
  int next = 0;
  while (next < shape.state_pages) slice.state_to.push_back(page_of(next++));
  slice.state_from = slice.position > 0 ? slice.state_to : std::vector<BlockId>();
  const int blocks = BlocksFor(slice.position + static_cast<int>(slice.tokens.size()));
  for (int block = 0; block < blocks; ++block) {
    if (shape.full_pages > 0) slice.blocks.push_back(page_of(next++));
    for (int page = 0; page < shape.window_pages; ++page, ++next) {
      if (block >= shape.FirstWindowBlock(slice.position))
        slice.window_pages.push_back(page_of(next));
    }
  }
}

Step StepOfEachToken(std::span<const Token> tokens, int begin, int end, const CacheShape& shape) {
  Step step;
  for (int position = begin; position < end; ++position) {
    Slice& slice = step.slices.emplace_back();
    slice.position = position;
    slice.tokens = {tokens[position]};
    AssignPages(shape, slice);
    slice.sample.emplace();
  }
  return step;
}

}  // namespace rekindle
