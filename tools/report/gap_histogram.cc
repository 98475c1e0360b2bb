#include "tools/report/gap_histogram.h"

#include <numeric>

namespace rekindle {

Distribution GapHistogram::Summarize() const {
  const int64_t count = std::accumulate(counts_.begin(), counts_.end(), int64_t{0});
  if (count == 0) return {};
  return {.count = count,
          .mean = sum_s_ / static_cast<double>(count),
          .p50 = Percentile(0.5, count),
          .p90 = Percentile(0.9, count),
          .p99 = Percentile(0.99, count),
          .max = max_s_};
}

double GapHistogram::Percentile(double fraction, int64_t count) const {
  const double rank = fraction * static_cast<double>(count);
  uint32_t bucket = 0;
  for (int64_t seen = counts_[0]; static_cast<double>(seen) < rank;) seen += counts_[++bucket];
  if (bucket == 0) return 0;
  const auto middle = std::bit_cast<float>(bucket << kDroppedBits | 1u << (kDroppedBits - 1));
  return std::min<double>(middle, max_s_);
}

}  // namespace rekindle
