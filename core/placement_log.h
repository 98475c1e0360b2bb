#pragma once

#include <cstddef>
#include <deque>
#include <mutex>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "core/cost_model.h"
#include "core/tier.h"

namespace rekindle {

// Why a stream went to an engine, and what came of it. A stream that moves has several.
struct PlacementRecord {
  struct Candidate {
    std::string engine;
    RequestCost cost;
    PerTier<int> held_blocks;
  };

  std::string stream_id;  // The request's id, with "-N" after it if that has several choices.
  std::string tenant;
  int attempt = 0;                    // From 1.
  int resumed_tokens = 0;             // Already delivered.
  std::vector<Candidate> candidates;  // The chosen one first.
  double predicted_ttft_s = 0;
  std::optional<double> actual_ttft_s;  // Empty if no token came.
};

// The latest records. Thread-safe.
class PlacementLog {
 public:
  static constexpr size_t kCapacity = 8192;

  void Add(PlacementRecord record);
  std::vector<PlacementRecord> Find(std::string_view request_id) const;

 private:
  mutable std::mutex mutex_;
  std::deque<PlacementRecord> records_;
};

}  // namespace rekindle
