#include "engine/cpu/step_runner.h"

#include <algorithm>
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
std::vector<std::vector<SlicePart>> PlanPasses(const Step& step, int most_rows) {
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
      passes.back().push_back({position, rest.first(count), slice.blocks.data(),
                               slice.sample.has_value() && count == rest.size()});
      rest = rest.subspan(count);
      position += static_cast<int>(count);
      room -= count;
    }
  }
  return passes;
}

}  // namespace

StepRunner::StepRunner(const SimdKernels& simd, const Model& model, const BackendLimits& limits,
                       const KvPool& kv, Workspace space)
    : vocab_(model.program.vocab),
      limits_(limits),
      kv_(kv),
      space_(std::move(space)),
      pool_(limits.threads),
      program_(simd, model, kv, pool_, space_) {}

StatusOr<std::vector<SampledToken>> StepRunner::Run(Step step) {
  RETURN_IF_ERROR(Prepare(step));
  for (const BlockCopy& copy : step.copies) {
    if (copy.from == copy.to) continue;
    std::copy_n(kv_.Block(copy.from), kv_.block_bytes(), kv_.Block(copy.to));
  }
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

Status StepRunner::CheckSlice(const Slice& slice) const {
  const int64_t end = slice.position + std::ssize(slice.tokens);
  if (slice.tokens.empty() || slice.position < 0 || end > limits_.context_tokens) {
    return InvalidArgument("a slice of {} tokens at position {} does not fit a context of {}",
                           slice.tokens.size(), slice.position, limits_.context_tokens);
  }
  if (std::ssize(slice.blocks) < BlocksFor(static_cast<int>(end))) {
    return InvalidArgument("{} blocks cannot hold {} tokens", slice.blocks.size(), end);
  }
  for (const BlockId block : slice.blocks) RETURN_IF_ERROR(CheckBlock(block));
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

void StepRunner::Forward(const Step& step) {
  int sampled_rows = 0;
  for (const std::vector<SlicePart>& pass : PlanPasses(step, space_.pass_rows)) {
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
