// A step as the kernels read it: arrays in one run of bytes, which crosses the link in one piece.
#pragma once

#include <cstddef>
#include <cstdint>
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

// In the order of their offsets.
struct StepLayout {
  PackedArray<TokenRow> rows;
  PackedArray<AttentionWork> decode;
  PackedArray<AttentionWork> prefill;
  PackedArray<MergeWork> merges;
  PackedArray<int> tables;
  PackedArray<int> sampled_rows;
  PackedArray<PackedSampleSpec> samples;
  // What follows is large at worst and touched once, so it stays in pinned host memory.
  size_t device_bytes = 0;
  PackedArray<PackedLogitEdit> edits;
  PackedArray<uint32_t> masks;
  PackedArray<PackedSampleResult> results;

  bool all_rows_sample = false;  // Padding aside.
};

struct PackedStep {
  StepLayout layout;
  std::vector<std::byte> bytes;
};

class StepPacker {
 public:
  StepPacker(const ModelShape& shape, const BackendLimits& limits, const GpuInfo& gpu);

  // Refuses whatever would take a kernel out of bounds. The last step made `previous_samples`.
  Status Check(const Step& step, int previous_samples) const;

  PackedStep Pack(const Step& step) const { return Pack(step, 0); }

  // For a step in which every row draws, or an empty one. Pads it to `graph_rows`, such that all
  // that a forward pass takes from the layout depends on that number alone.
  PackedStep Pack(const Step& step, int graph_rows) const;

  int64_t MaxDeviceBytes() const;
  int MaxPartialRows() const { return planner_.MaxPartialRows(); }

 private:
  Status CheckBlock(BlockId block) const;
  Status CheckToken(Token token) const;
  Status CheckSlice(const Slice& slice, int previous_samples) const;
  Status CheckSample(const SampleSpec& sample) const;

  int vocab_;
  BackendLimits limits_;
  AttentionPlanner planner_;
};

bool AllRowsSample(const Step& step);

// What the sampler left in `bytes`, a copy of the packed step's.
std::vector<SampledToken> UnpackSamples(const StepLayout& layout, std::byte* bytes);

}  // namespace rekindle::cuda
