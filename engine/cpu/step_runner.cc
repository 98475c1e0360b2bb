#include "engine/cpu/step_runner.h"

#include <algorithm>
#include <utility>

#include "engine/sampling/sample_token.h"

namespace rekindle::cpu {
namespace {

// The most tokens in one forward pass. With this many, reading the weights again for each pass
// costs little beside the arithmetic.
constexpr int kMaxPassRows = 4 * kMaxTaskRows;
static_assert(kMaxPassRows >= Backend::kReadableTokens);

int PassRows(const BackendLimits& limits) { return std::min(limits.step_tokens, kMaxPassRows); }

int LogitsWidth(const ModelShape& shape) { return RoundUp(shape.vocab, kColumnMultiple); }

int64_t KernelBytes(const ModelShape& shape, const BackendLimits& limits) {
  return CpuKernels::MemoryBytes(shape, PassRows(limits), limits.threads);
}

int TokensIn(const Step& step) {
  size_t tokens = 0;
  for (const Slice& slice : step.slices) tokens += slice.tokens.size();
  return static_cast<int>(tokens);
}

// Cuts the step into the fewest passes, of about equal size.
std::vector<std::vector<SlicePart>> PlanPasses(const Step& step) {
  const int tokens = TokensIn(step);
  const size_t pass_rows = RoundUp(DivideUp(tokens, DivideUp(tokens, kMaxPassRows)), kTileRows);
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

int64_t StepRunner::MemoryBytes(const ModelShape& shape, const BackendLimits& limits) {
  return KernelBytes(shape, limits) +
         int64_t{sizeof(float)} * limits.step_slices * LogitsWidth(shape);
}

StepRunner::StepRunner(const SimdKernels& simd, const Network& network, const BackendLimits& limits,
                       const KvPool& kv, std::unique_ptr<HostMemory> memory)
    : network_(network),
      limits_(limits),
      kv_(kv),
      memory_(std::move(memory)),
      logits_{reinterpret_cast<float*>(&memory_->bytes()[KernelBytes(network.shape(), limits)]),
              LogitsWidth(network.shape()), false},
      pool_(limits.threads),
      kernels_(simd, network.shape(), kv, pool_, PassRows(limits), memory_->bytes().data()) {}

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
    logits.insert(logits.end(), logits_.Row(row), logits_.Row(row) + network_.shape().vocab);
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
  const int vocab = network_.shape().vocab;
  for (const Token token : slice.tokens) {
    if (token < 0 || token >= vocab) {
      return InvalidArgument("token {} is not in a vocabulary of {}", token, vocab);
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
  Rows logits = logits_;
  for (const std::vector<SlicePart>& pass : PlanPasses(step)) {
    kernels_.BeginPass(pass, logits);
    network_.Forward(kernels_);
    logits.data = logits.Row(std::ranges::count_if(pass, &SlicePart::samples));
  }
}

std::vector<SampledToken> StepRunner::SampleTokens(const Step& step) {
  std::vector<const SampleSpec*> samples;
  for (const Slice& slice : step.slices) {
    if (slice.sample) samples.push_back(&*slice.sample);
  }
  std::vector<SampledToken> tokens(samples.size());
  sampled_.resize(samples.size());
  const size_t vocab = network_.shape().vocab;
  pool_.Run(static_cast<int>(samples.size()), [&](int row, int /*thread*/) {
    tokens[row] = SampleToken({logits_.Row(row), vocab}, *samples[row]);
    sampled_[row] = tokens[row].token;
  });
  return tokens;
}

}  // namespace rekindle::cpu
