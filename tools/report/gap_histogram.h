#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>
#include <vector>

namespace rekindle {

// A summary of some times, in seconds. All fields are zero if `count` is.
struct Distribution {
  int64_t count = 0;
  double mean = 0;
  double p50 = 0;
  double p90 = 0;
  double p99 = 0;
  double max = 0;
};

// Collects the times between consecutive tokens in a fixed amount of memory. Its percentiles are
// accurate to 0.4%. Not thread-safe.
class GapHistogram {
 public:
  void Add(double gap_s, int64_t count = 1) {
    // A float's exponent and first bits are a logarithmic scale.
    const auto bits = std::bit_cast<uint32_t>(gap_s > 0 ? static_cast<float>(gap_s) : 0.0f);
    counts_[bits >> kDroppedBits] += count;
    sum_s_ += gap_s * static_cast<double>(count);
    max_s_ = std::max(max_s_, gap_s);
  }

  Distribution Summarize() const;

 private:
  static constexpr int kDroppedBits = 16;

  double Percentile(double fraction, int64_t count) const;

  std::vector<int64_t> counts_ = std::vector<int64_t>(size_t{1} << (31 - kDroppedBits));
  double sum_s_ = 0;
  double max_s_ = 0;
};

}  // namespace rekindle
