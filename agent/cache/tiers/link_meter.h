#pragma once

#include <cstdint>

#include "absl/time/time.h"

namespace rekindle {

// Measures a link's throughput over the time in which any transfer is under way, so that concurrent
// transfers add up and idle time does not count. Not thread-safe.
class LinkMeter {
 public:
  void Begin(absl::Time now);
  // `bytes` is zero for a transfer that failed.
  void End(int64_t bytes, absl::Time now);

  // Returns the rate of recent transfers, or Link's default rate until one has been measured.
  double bytes_per_s(absl::Time now) const;
  int64_t total_bytes() const { return total_bytes_; }
  absl::Duration total_time() const { return total_time_; }
  // Returns the sum of the transfers' durations. Unlike total_time(), it counts overlaps
  // repeatedly.
  absl::Duration operation_time() const { return operation_time_; }

 private:
  void CountOperations(absl::Time now);

  int transfers_ = 0;
  absl::Time counted_until_;
  absl::Time last_sample_;
  double recent_bytes_ = 0;
  double recent_s_ = 0;
  int64_t total_bytes_ = 0;
  absl::Duration total_time_;
  absl::Time last_change_;
  absl::Duration operation_time_;
};

}  // namespace rekindle
