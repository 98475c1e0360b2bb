#include "engine/cuda/module/packed_step.h"

#include <algorithm>
#include <span>
#include <utility>

#include "engine/cuda/module/handles.h"
#include "engine/sampling/sample_token.h"

namespace rekindle::cuda {
namespace {

static_assert(kTopLogprobsRoom == kMaxTopLogprobs);
static_assert(kLowestLogprob == kMinLogprob);

constexpr size_t kAlignment = 16;

int Count(const auto& items) { return static_cast<int>(items.size()); }

int MaskWords(int vocab) { return (vocab + 31) / 32; }

template <typename T>
PackedArray<T> Append(const std::vector<T>& items, std::vector<std::byte>& bytes) {
  const size_t offset = bytes.size();
  const std::span<const std::byte> added = std::as_bytes(std::span(items));
  bytes.resize(offset + RoundUp(added.size(), kAlignment));
  std::ranges::copy(added, bytes.data() + offset);
  return {offset, Count(items)};
}

// A step's arrays, before they are packed.
struct Arrays {
  void AddSlice(const Slice& slice) {
    const int tokens = Count(slice.tokens);
    slices.push_back({Count(rows), slice.position, tokens, Count(tables)});
    tables.insert(tables.end(), slice.blocks.begin(),
                  slice.blocks.begin() + BlocksFor(slice.position + tokens));
    for (int i = 0; i < tokens; ++i) {
      const int position = slice.position + i;
      rows.push_back({slice.carried_from ? ~*slice.carried_from : slice.tokens[i], position,
                      slice.blocks[position / kBlockTokens]});
    }
  }

  // Makes the last row that was added sample a token.
  void AddSample(const SampleSpec& sample, int vocab) {
    sampled_rows.push_back(Count(rows) - 1);
    samples.push_back({.temperature = std::max(sample.temperature, 0.0F),
                       .min_p = std::min(sample.min_p, 1.0F),
                       .top_k = sample.top_k,
                       .top_p = sample.top_p,
                       .uniform = sample.uniform,
                       .top_logprobs = std::min(sample.top_logprobs.value_or(-1), vocab),
                       .first_edit = Count(edits),
                       .edits = Count(sample.edits),
                       .first_mask_word = sample.mask.empty() ? -1 : Count(masks)});
    for (const LogitEdit& edit : sample.edits) {
      edits.push_back({edit.token, edit.repetition_penalty, edit.add});
    }
    masks.insert(masks.end(), sample.mask.begin(), sample.mask.end());
  }

  std::vector<AttentionSlice> slices;
  std::vector<TokenRow> rows;
  std::vector<int> tables;
  std::vector<int> sampled_rows;
  std::vector<PackedSampleSpec> samples;
  std::vector<PackedLogitEdit> edits;
  std::vector<uint32_t> masks;
};

template <typename T>
void Pad(std::vector<T>& items, int count) {
  REKINDLE_CHECK(Count(items) <= count);
  items.resize(count);
}

}  // namespace

StepPacker::StepPacker(const Program& program, const BackendLimits& limits, const GpuInfo& gpu)
    : vocab_(program.vocab),
      limits_(limits),
      planner_(program.kv, limits.spreads_work ? gpu.multiprocessors : 0, gpu.compute_capability) {}

Status StepPacker::CheckBlock(BlockId block) const {
  if (block >= 0 && block < limits_.blocks) return OkStatus();
  return InvalidArgument("block {} is not in a pool of {}", block, limits_.blocks);
}

Status StepPacker::CheckToken(Token token) const {
  if (token >= 0 && token < vocab_) return OkStatus();
  return InvalidArgument("token {} is not in a vocabulary of {}", token, vocab_);
}

Status StepPacker::CheckSample(const SampleSpec& sample) const {
  for (const LogitEdit& edit : sample.edits) RETURN_IF_ERROR(CheckToken(edit.token));
  if (!sample.mask.empty() && Count(sample.mask) < MaskWords(vocab_)) {
    return InvalidArgument("a mask of {} words cannot cover {} tokens", sample.mask.size(), vocab_);
  }
  if (const int count = sample.top_logprobs.value_or(0); count < 0 || count > kMaxTopLogprobs) {
    return InvalidArgument("cannot give {} log-probabilities, only up to {}", count,
                           kMaxTopLogprobs);
  }
  return OkStatus();
}

Status StepPacker::CheckSlice(const Slice& slice, int previous_samples) const {
  const int tokens = Count(slice.tokens);
  if (tokens == 0 || slice.position < 0 || slice.position > limits_.context_tokens - tokens ||
      Count(slice.blocks) < BlocksFor(slice.position + tokens)) {
    return InvalidArgument("{} tokens at position {} do not fit {} blocks and a context of {}",
                           tokens, slice.position, slice.blocks.size(), limits_.context_tokens);
  }
  for (const BlockId block : slice.blocks) RETURN_IF_ERROR(CheckBlock(block));
  if (!slice.carried_from) {
    for (const Token token : slice.tokens) RETURN_IF_ERROR(CheckToken(token));
  } else if (tokens != 1 || *slice.carried_from < 0 || *slice.carried_from >= previous_samples) {
    return InvalidArgument("a slice of {} tokens cannot carry draw {} of the last step's {}",
                           tokens, *slice.carried_from, previous_samples);
  }
  return slice.sample ? CheckSample(*slice.sample) : OkStatus();
}

Status StepPacker::Check(const Step& step, int previous_samples) const {
  int64_t tokens = 0;
  for (const Slice& slice : step.slices) {
    RETURN_IF_ERROR(CheckSlice(slice, previous_samples));
    tokens += Count(slice.tokens);
  }
  if (tokens == 0 || tokens > limits_.step_tokens || Count(step.slices) > limits_.step_slices) {
    return InvalidArgument("a step of {} slices and {} tokens is not within 1 to {} and {}",
                           step.slices.size(), tokens, limits_.step_slices, limits_.step_tokens);
  }
  for (const auto [from, to] : step.copies) {
    for (const BlockId block : {from, to}) RETURN_IF_ERROR(CheckBlock(block));
  }
  return OkStatus();
}

PackedStep StepPacker::Pack(const Step& step, int graph_rows) const {
  Arrays arrays;
  for (const Slice& slice : step.slices) {
    arrays.AddSlice(slice);
    if (slice.sample) arrays.AddSample(*slice.sample, vocab_);
  }
  AttentionPlan plan = planner_.Plan(arrays.slices);
  if (graph_rows > 0) {
    Pad(arrays.rows, graph_rows);
    Pad(plan.decode, planner_.MaxDecodeWork(graph_rows));
    Pad(plan.merges, planner_.MaxDecodeMerges(graph_rows));
  }

  PackedStep packed;
  auto& [layout, bytes] = packed;
  layout.rows = Append(arrays.rows, bytes);
  layout.decode = Append(plan.decode, bytes);
  layout.prefill = Append(plan.prefill, bytes);
  layout.merges = Append(plan.merges, bytes);
  layout.tables = Append(arrays.tables, bytes);
  layout.sampled_rows = Append(arrays.sampled_rows, bytes);
  layout.samples = Append(arrays.samples, bytes);
  layout.device_bytes = bytes.size();
  layout.edits = Append(arrays.edits, bytes);
  layout.masks = Append(arrays.masks, bytes);
  layout.results = Append(std::vector<PackedSampleResult>(arrays.samples.size()), bytes);
  layout.all_rows_sample = AllRowsSample(step);
  REKINDLE_CHECK(std::cmp_less_equal(layout.device_bytes, MaxDeviceBytes()));
  REKINDLE_CHECK(plan.partial_rows <= MaxPartialRows());
  return packed;
}

int64_t StepPacker::MaxDeviceBytes() const {
  constexpr size_t kArrays = 7;
  const int slices = limits_.step_slices;
  const int tokens = limits_.step_tokens;
  const int work = planner_.MaxDecodeWork(slices) + planner_.MaxPrefillWork(slices, tokens);
  const size_t slice_bytes =
      (BlocksFor(limits_.context_tokens) + 1) * sizeof(int) + sizeof(PackedSampleSpec);
  return static_cast<int64_t>(tokens * sizeof(TokenRow) + work * sizeof(AttentionWork) +
                              MaxPartialRows() * sizeof(MergeWork) + slices * slice_bytes +
                              kArrays * kAlignment);
}

bool AllRowsSample(const Step& step) {
  return std::ranges::all_of(
      step.slices, [](const Slice& slice) { return slice.tokens.size() == 1 && slice.sample; });
}

std::vector<SampledToken> UnpackSamples(const StepLayout& layout, std::byte* bytes) {
  std::vector<SampledToken> tokens(layout.samples.count);
  for (int row = 0; row < layout.samples.count; ++row) {
    const PackedSampleResult& result = layout.results.In(bytes)[row];
    tokens[row].token = result.token;
    tokens[row].logprob = result.logprob;
    for (int i = 0; i < layout.samples.In(bytes)[row].top_logprobs; ++i) {
      tokens[row].top.push_back({result.top_tokens[i], result.top_logprobs[i]});
    }
  }
  return tokens;
}

}  // namespace rekindle::cuda
