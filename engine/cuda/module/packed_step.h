// Packs a step as the kernels read it: as arrays in one run of bytes, which goes to the GPU in one
// piece.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <vector>

#include "core/base/status.h"
#include "engine/backend.h"
#include "engine/cuda/gpu.h"
#include "engine/cuda/kernels/launch.h"
#include "engine/cuda/module/attention_plan.h"
#include "engine/step.h"

namespace rekindle::cuda {

template <typename T>
struct PackedArray {
  T* In(std::byte* bytes) const { return reinterpret_cast<T*>(bytes + offset); }

  size_t offset = 0;
  int count = 0;
};

// The groups of attention. Arrays with an entry for each are in this order.
inline constexpr std::array kAttentionGroups = {CacheGroup::kFull, CacheGroup::kWindow};

// The AttentionPlan of one group.
struct PackedAttention {
  PackedArray<AttentionWork> decode;
  PackedArray<AttentionWork> prefill;
  PackedArray<MergeWork> merges;
};

// Says where each array lies in a packed step. The members are in the order of their offsets.
struct StepLayout {
  PackedArray<TokenRow> rows;
  std::array<PackedAttention, kAttentionGroups.size()> attention;
  // The slices of one token, and the others with the longest first. Both are empty if the model has
  // no state.
  PackedArray<StateSlice> state_decode;
  PackedArray<StateSlice> state_prefill;
  PackedArray<StateSlice> state_chunks;  // Each of `state_prefill`, once for each of its chunks.
  // The pages of every slice and group. The sizes of the arrays from here on vary within a graph.
  PackedArray<int> tables;
  PackedArray<int> sampled_rows;
  PackedArray<PackedSampleSpec> samples;
  // Only this many bytes are copied to the GPU. The arrays after them can be large and are touched
  // once, so kernels use them in pinned host memory.
  size_t device_bytes = 0;
  PackedArray<PackedLogitEdit> edits;
  PackedArray<uint32_t> masks;
  PackedArray<PackedSampleResult> results;

  // Whether every row but the padding samples a token, as in a decode step.
  bool all_rows_sample = false;
};

struct PackedStep {
  StepLayout layout;
  std::vector<std::byte> bytes;
};

// Checks and packs the steps of one backend. It is immutable, and so thread-safe.
class StepPacker {
 public:
  StepPacker(const Program& program, const BackendLimits& limits, const GpuInfo& gpu);

  // Refuses a step that would take a kernel out of bounds. `previous_samples` is the number of
  // tokens that the last step sampled, which this step's slices may take as their input.
  Status Check(const Step& step, int previous_samples) const;

  PackedStep Pack(const Step& step) const { return Pack(step, 0); }

  // Packs a decode step, or an empty one, for the CUDA graph of `graph_rows` rows. It pads the
  // arrays so that every offset and count that a forward pass uses depends only on `graph_rows`.
  PackedStep Pack(const Step& step, int graph_rows) const;

  int64_t MaxDeviceBytes() const;
  // Returns the most partial rows of a group's plan, which is 0 if the model lacks the group.
  int MaxPartialRows(CacheGroup group) const;

 private:
  Status CheckBlock(BlockId block) const;
  Status CheckToken(Token token) const;
  Status CheckSlice(const Slice& slice, int previous_samples) const;
  Status CheckPages(const Slice& slice) const;
  Status CheckSample(const SampleSpec& sample) const;

  int vocab_;
  BackendLimits limits_;
  CacheShape shape_;
  std::array<std::optional<AttentionPlanner>, kAttentionGroups.size()> planners_;
};

bool AllRowsSample(const Step& step);

// Reads the sampler's results from `bytes`, the pinned copy of the packed step.
std::vector<SampledToken> UnpackSamples(const StepLayout& layout, std::byte* bytes);

}  // namespace rekindle::cuda
