#include "engine/cpu/step_runner.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "engine/sampling/sample_token.h"

namespace rekindle::cpu {
namespace {

int TokensIn(const Step& step) {
  size_t tokens = 0;
  for (const Slice& slice : step.slices) tokens += slice.tokens.size();
  return static_cast<int>(tokens);
}

// Cuts the step into the fewest passes, of about equal size.
std::vector<std::vector<SlicePart>> PlanPasses(const Step& step, const CacheShape& shape,
                                               int most_rows) {
  const int tokens = TokensIn(step);
  const size_t pass_rows = RoundUp(DivideUp(tokens, DivideUp(tokens, most_rows)), kTileRows);
  std::vector<std::vector<SlicePart>> passes;
  size_t room = 0;
  for (const Slice& slice : step.slices) {
    int position = slice.position;
    for (std::span<const Token> rest = slice.tokens; !rest.empty();) {
      if (room == 0) {
        passes.emplace_back();
        room = pass_rows;
      }
      const size_t count = std::min(room, rest.size());
      passes.back().push_back(
          {.position = position,
           .row = static_cast<int>(pass_rows - room),
           .tokens = rest.first(count),
           .full = {slice.blocks.data(), 0},
           .window = {slice.window_pages.data(), shape.FirstWindowBlock(slice.position)},
           .state = slice.state_to.data(),
           .samples = slice.sample.has_value() && count == rest.size()});
      rest = rest.subspan(count);
      position += static_cast<int>(count);
      room -= count;
    }
  }
  return passes;
}

}  // namespace

StepRunner::StepRunner(const SimdKernels& simd, const Model& model, const BackendLimits& limits,
                       const PagePool& pages, Workspace space)
    : vocab_(model.program.vocab),
      limits_(limits),
      layout_(model.program.kv),
      shape_(layout_.shape()),
      pages_(pages),
      space_(std::move(space)),
      pool_(limits.threads),
      program_(simd, model, pages, pool_, space_) {}

StatusOr<std::vector<SampledToken>> StepRunner::Run(Step step) {
  RETURN_IF_ERROR(Prepare(step));
  for (const BlockCopy& copy : step.copies) {
    if (copy.from == copy.to) continue;
    std::copy_n(pages_.Page(copy.from), pages_.page_bytes, pages_.Page(copy.to));
  }
  for (const Slice& slice : step.slices) BeginState(slice);
  Forward(step);
  return SampleTokens(step);
}

std::vector<float> StepRunner::ReadLogits() const {
  std::vector<float> logits;
  for (size_t row = 0; row < sampled_.size(); ++row) {
    logits.insert(logits.end(), space_.logits.Row(row), space_.logits.Row(row) + vocab_);
  }
  return logits;
}

Status StepRunner::CheckBlock(BlockId block) const {
  if (block >= 0 && block < limits_.blocks) return OkStatus();
  return InvalidArgument("block {} is not in a pool of {}", block, limits_.blocks);
}

Status StepRunner::CheckPages(const Slice& slice) const {
  const int end = slice.position + static_cast<int>(slice.tokens.size());
  if (std::ssize(slice.blocks) < shape_.full_pages * BlocksFor(end)) {
    return InvalidArgument("{} blocks cannot hold {} tokens", slice.blocks.size(), end);
  }
  const int window_pages =
      shape_.window_pages * (BlocksFor(end) - shape_.FirstWindowBlock(slice.position));
  if (std::ssize(slice.window_pages) < window_pages) {
    return InvalidArgument("the window of positions [{}, {}) needs {} pages, but has {}",
                           slice.position, end, window_pages, slice.window_pages.size());
  }
  const int pages_before = slice.position == 0 ? 0 : shape_.state_pages;
  if (std::ssize(slice.state_from) != pages_before ||
      std::ssize(slice.state_to) != shape_.state_pages) {
    return InvalidArgument(
        "a slice at position {} needs a state of {} pages before it and {} after it, but has {} "
        "and {}",
        slice.position, pages_before, shape_.state_pages, slice.state_from.size(),
        slice.state_to.size());
  }
  for (const auto* pages :
       {&slice.blocks, &slice.window_pages, &slice.state_from, &slice.state_to}) {
    for (const BlockId page : *pages) RETURN_IF_ERROR(CheckBlock(page));
  }
  if (slice.state_from == slice.state_to) return OkStatus();
  const auto shared = std::ranges::find_first_of(slice.state_from, slice.state_to);
  if (shared == slice.state_from.end()) return OkStatus();
  return InvalidArgument("the states before and after a slice differ, but both have page {}",
                         *shared);
}

Status StepRunner::CheckSlice(const Slice& slice) const {
  const int64_t end = slice.position + std::ssize(slice.tokens);
  if (slice.tokens.empty() || slice.position < 0 || end > limits_.context_tokens) {
    return InvalidArgument("a slice of {} tokens at position {} does not fit a context of {}",
                           slice.tokens.size(), slice.position, limits_.context_tokens);
  }
  RETURN_IF_ERROR(CheckPages(slice));
  for (const Token token : slice.tokens) {
    if (token < 0 || token >= vocab_) {
      return InvalidArgument("token {} is not in a vocabulary of {}", token, vocab_);
    }
  }
  return OkStatus();
}

Status StepRunner::Prepare(Step& step) const {
  if (step.slices.empty() || std::ssize(step.slices) > limits_.step_slices ||
      TokensIn(step) > limits_.step_tokens) {
    return InvalidArgument("a step has {} slices and {} tokens; it may have 1 to {} and {}",
                           step.slices.size(), TokensIn(step), limits_.step_slices,
                           limits_.step_tokens);
  }
  for (const BlockCopy& copy : step.copies) {
    RETURN_IF_ERROR(CheckBlock(copy.from));
    RETURN_IF_ERROR(CheckBlock(copy.to));
  }
  for (Slice& slice : step.slices) {
    if (slice.carried_from) {
      const int index = *slice.carried_from;
      if (index < 0 || index >= std::ssize(sampled_) || slice.tokens.size() != 1) {
        return InvalidArgument("a slice of {} tokens cannot carry draw {} of the last step's {}",
                               slice.tokens.size(), index, sampled_.size());
      }
      slice.tokens[0] = sampled_[index];
    }
    RETURN_IF_ERROR(CheckSlice(slice));
  }
  return OkStatus();
}

void StepRunner::BeginState(const Slice& slice) {
  if (slice.state_from == slice.state_to) return;
  pool_.Run(shape_.state_pages, [&](int page, int /*thread*/) {
    const std::span to(pages_.Page(slice.state_to[page]),
                       layout_.UsedBytes(CacheGroup::kState, page));
    if (slice.state_from.empty()) {
      std::memset(to.data(), 0, to.size());
    } else {
      std::copy_n(pages_.Page(slice.state_from[page]), to.size(), to.data());
    }
  });
}

void StepRunner::Forward(const Step& step) {
  int sampled_rows = 0;
  for (const std::vector<SlicePart>& pass : PlanPasses(step, shape_, space_.pass_rows)) {
    program_.RunPass(pass, sampled_rows);
    sampled_rows += static_cast<int>(std::ranges::count_if(pass, &SlicePart::samples));
  }
}

std::vector<SampledToken> StepRunner::SampleTokens(const Step& step) {
  std::vector<const SampleSpec*> samples;
  for (const Slice& slice : step.slices) {
    if (slice.sample) samples.push_back(&*slice.sample);
  }
  std::vector<SampledToken> tokens(samples.size());
  sampled_.resize(samples.size());
  const size_t vocab = vocab_;
  pool_.Run(static_cast<int>(samples.size()), [&](int row, int /*thread*/) {
    tokens[row] = SampleToken({space_.logits.Row(row), vocab}, *samples[row]);
    sampled_[row] = tokens[row].token;
  });
  return tokens;
}

}  // namespace rekindle::cpu
