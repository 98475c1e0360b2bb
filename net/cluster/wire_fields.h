// Converts the fields that several messages of cluster.proto have in common. Only the source files
// that implement protocol.h include this.
#pragma once

#include <cluster.pb.h>

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <string_view>
#include <vector>

#include "core/base/status.h"
#include "core/generator.h"

namespace rekindle::cluster {

Status Parse(std::string_view bytes, google::protobuf::MessageLite& message);

template <typename Range>
auto ToVector(const Range& range) {
  return std::vector(range.begin(), range.end());
}

template <typename Range, typename Field>
void Fill(const Range& range, Field* field) {
  field->Add(range.begin(), range.end());
}

// A number from another process is clamped to these bounds. They are far above any true value, and
// keep the cost model's arithmetic from overflowing.
inline constexpr int kMaxCount = 1 << 24;
inline constexpr int64_t kMaxTotal = int64_t{1} << 50;

inline int BoundedCount(int value) { return std::clamp(value, 0, kMaxCount); }
inline int64_t BoundedTotal(int64_t value) { return std::clamp<int64_t>(value, 0, kMaxTotal); }
inline double BoundedAmount(double value, double max = kMaxTotal) {
  return std::isfinite(value) ? std::clamp(value, 0.0, max) : 0;
}

// Ignores the counts of tiers that a later release has added.
PerTier<int> ReadByTier(const google::protobuf::RepeatedField<int>& counts);

void WriteSampling(const SamplingParams& sampling, wire::Sampling& out);
StatusOr<SamplingParams> ReadSampling(const wire::Sampling& in);

void WriteUsage(const Usage& usage, wire::Usage& out);
Usage ReadUsage(const wire::Usage& in);

}  // namespace rekindle::cluster
