#include "engine/cuda/module/packed_step.h"

#include <algorithm>
#include <functional>
#include <span>
#include <utility>

#include "engine/cuda/kernels/recurrent/recurrent_launch.h"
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

// These return how many pages a slice must list for the full group and for the window group.
int FullPagesOf(const Slice& slice, const CacheShape& shape) {
  return shape.full_pages * BlocksFor(slice.position + Count(slice.tokens));
}
int WindowPagesOf(const Slice& slice, const CacheShape& shape) {
  return shape.window_pages *
         (BlocksFor(slice.position + Count(slice.tokens)) - shape.FirstWindowBlock(slice.position));
}

// A step's arrays, before they are packed.
struct Arrays {
  void AddSlice(const Slice& slice, const CacheShape& shape) {
    const int tokens = Count(slice.tokens);
    const int full = AddTable(slice.blocks, FullPagesOf(slice, shape));
    const int window = AddTable(slice.window_pages, WindowPagesOf(slice, shape)) -
                       shape.FirstWindowBlock(slice.position) * shape.window_pages;
    slices[0].push_back({Count(rows), slice.position, tokens, full});
    slices[1].push_back({Count(rows), slice.position, tokens, window});
    if (shape.state_pages > 0) AddState(slice);
    for (int i = 0; i < tokens; ++i) {
      const int position = slice.position + i;
      const int block = position / kBlockTokens;
      rows.push_back({slice.carried_from ? ~*slice.carried_from : slice.tokens[i], position,
                      shape.full_pages > 0 ? slice.blocks[block] : 0,
                      window + block * shape.window_pages});
    }
  }

  void AddState(const Slice& slice) {
    StateSlice state = {.first_token = Count(rows), .tokens = Count(slice.tokens)};
    state.to = AddTable(slice.state_to, Count(slice.state_to));
    if (slice.state_from == slice.state_to) {
      state.from = state.to;
    } else if (!slice.state_from.empty()) {
      state.from = AddTable(slice.state_from, Count(slice.state_from));
    }
    (state.tokens == 1 ? state_decode : state_prefill).push_back(state);
  }

  void CutPrefillsIntoChunks() {
    std::ranges::stable_sort(state_prefill, std::greater(), &StateSlice::tokens);
    for (StateSlice& slice : state_prefill) {
      slice.first_chunk = Count(state_chunks);
      state_chunks.insert(state_chunks.end(), CeilDiv(slice.tokens, kChunkTokens), slice);
    }
  }

  // Appends the first `count` of `pages` to `tables`, and returns where they start.
  int AddTable(const std::vector<BlockId>& pages, int count) {
    const int start = Count(tables);
    tables.insert(tables.end(), pages.begin(), pages.begin() + count);
    return start;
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

  std::array<std::vector<AttentionSlice>, kAttentionGroups.size()> slices;
  std::vector<StateSlice> state_decode;
  std::vector<StateSlice> state_prefill;
  std::vector<StateSlice> state_chunks;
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
    : vocab_(program.vocab), limits_(limits), shape_(program.kv.shape()) {
  for (const CacheGroup group : kAttentionGroups) {
    if (program.kv[group].layers == 0) continue;
    planners_[static_cast<size_t>(group)].emplace(
        program.kv[group], limits.spreads_work ? gpu.multiprocessors : 0, gpu.compute_capability);
  }
}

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

Status StepPacker::CheckPages(const Slice& slice) const {
  if (const int needed = WindowPagesOf(slice, shape_); Count(slice.window_pages) < needed) {
    return InvalidArgument("{} tokens at position {} need {} pages of the window, and have {}",
                           slice.tokens.size(), slice.position, needed, slice.window_pages.size());
  }
  const int from_pages = slice.position == 0 ? 0 : shape_.state_pages;
  if (Count(slice.state_from) != from_pages || Count(slice.state_to) != shape_.state_pages) {
    return InvalidArgument(
        "a slice at position {} must read {} pages of state and write {}, not {} and {}",
        slice.position, from_pages, shape_.state_pages, slice.state_from.size(),
        slice.state_to.size());
  }
  for (const auto* pages :
       {&slice.blocks, &slice.window_pages, &slice.state_from, &slice.state_to}) {
    for (const BlockId page : *pages) RETURN_IF_ERROR(CheckBlock(page));
  }
  return OkStatus();
}

Status StepPacker::CheckSlice(const Slice& slice, int previous_samples) const {
  const int tokens = Count(slice.tokens);
  if (tokens == 0 || slice.position < 0 || slice.position > limits_.context_tokens - tokens ||
      Count(slice.blocks) < FullPagesOf(slice, shape_)) {
    return InvalidArgument("{} tokens at position {} do not fit {} blocks and a context of {}",
                           tokens, slice.position, slice.blocks.size(), limits_.context_tokens);
  }
  RETURN_IF_ERROR(CheckPages(slice));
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
    arrays.AddSlice(slice, shape_);
    if (slice.sample) arrays.AddSample(*slice.sample, vocab_);
  }
  arrays.CutPrefillsIntoChunks();
  if (graph_rows > 0) {
    Pad(arrays.rows, graph_rows);
    if (shape_.state_pages > 0) Pad(arrays.state_decode, graph_rows);
  }

  PackedStep packed;
  auto& [layout, bytes] = packed;
  layout.rows = Append(arrays.rows, bytes);
  for (size_t group = 0; group < planners_.size(); ++group) {
    const std::optional<AttentionPlanner>& planner = planners_[group];
    if (!planner) continue;
    AttentionPlan plan = planner->Plan(arrays.slices[group]);
    REKINDLE_CHECK(plan.partial_rows <= planner->MaxPartialRows());
    if (graph_rows > 0) {
      Pad(plan.decode, planner->MaxDecodeWork(graph_rows));
      Pad(plan.merges, planner->MaxDecodeMerges(graph_rows));
    }
    layout.attention[group] = {Append(plan.decode, bytes), Append(plan.prefill, bytes),
                               Append(plan.merges, bytes)};
  }
  layout.state_decode = Append(arrays.state_decode, bytes);
  layout.state_prefill = Append(arrays.state_prefill, bytes);
  layout.state_chunks = Append(arrays.state_chunks, bytes);
  layout.tables = Append(arrays.tables, bytes);
  layout.sampled_rows = Append(arrays.sampled_rows, bytes);
  layout.samples = Append(arrays.samples, bytes);
  layout.device_bytes = bytes.size();
  layout.edits = Append(arrays.edits, bytes);
  layout.masks = Append(arrays.masks, bytes);
  layout.results = Append(std::vector<PackedSampleResult>(arrays.samples.size()), bytes);
  layout.all_rows_sample = AllRowsSample(step);
  REKINDLE_CHECK(std::cmp_less_equal(layout.device_bytes, MaxDeviceBytes()));
  return packed;
}

int64_t StepPacker::MaxDeviceBytes() const {
  constexpr size_t kArrays = 13;
  const int slices = limits_.step_slices;
  const int tokens = limits_.step_tokens;
  // A slice's window and its tokens may each reach into one more block than they would fill.
  const int64_t window_blocks =
      BlocksFor(std::min(shape_.window_tokens, limits_.context_tokens)) + 2;
  const int64_t slice_pages = shape_.full_pages * BlocksFor(limits_.context_tokens) +
                              shape_.window_pages * window_blocks + 2 * shape_.state_pages;
  const int64_t pages = slices * slice_pages + int64_t{shape_.window_pages} * BlocksFor(tokens);
  size_t size_bytes = tokens * sizeof(TokenRow) + pages * sizeof(int) + kArrays * kAlignment +
                      slices * (sizeof(int) + sizeof(PackedSampleSpec) + sizeof(StateSlice));
  if (shape_.state_pages > 0) size_bytes += MostChunks(tokens, slices) * sizeof(StateSlice);
  for (const std::optional<AttentionPlanner>& planner : planners_) {
    if (!planner) continue;
    const int work = planner->MaxDecodeWork(slices) + planner->MaxPrefillWork(slices, tokens);
    size_bytes += work * sizeof(AttentionWork) + planner->MaxPartialRows() * sizeof(MergeWork);
  }
  return static_cast<int64_t>(size_bytes);
}

int StepPacker::MaxPartialRows(CacheGroup group) const {
  const std::optional<AttentionPlanner>& planner = planners_[static_cast<size_t>(group)];
  return planner ? planner->MaxPartialRows() : 0;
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
