#pragma once

#include <optional>
#include <set>
#include <string>
#include <vector>

#include "controller/operator/model_pool.h"
#include "core/base/metrics.h"

namespace rekindle {

// Counts the cost of the pools' shared volumes while this replica leads. Not thread-safe.
class VolumeCost {
 public:
  explicit VolumeCost(const Metrics& metrics) : metrics_(metrics) {}

  // Call it about once a second.
  void Advance(const std::vector<ModelPool>& pools, bool leading, absl::Time now);

 private:
  const Metrics metrics_;
  std::optional<absl::Time> counted_until_;
  std::set<std::string> ever_priced_;
};

}  // namespace rekindle
