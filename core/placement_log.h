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

// Records why a stream went to an engine, and how soon its first token came. A stream that moves
// has one record for each engine that it was sent to.
struct PlacementRecord {
  struct Candidate {
    std::string engine;
    RequestCost cost;
    PerTier<int> held_blocks;
  };

  // The request's id, followed by "-N" if the request has several choices or is a prefetch.
  std::string stream_id;
  std::string tenant;
  int attempt = 0;                    // A stream's first placement is attempt 1.
  int resumed_tokens = 0;             // The tokens that earlier attempts delivered.
  std::vector<Candidate> candidates;  // The chosen engine comes first.
  double predicted_ttft_s = 0;
  std::optional<double> actual_ttft_s;  // It is empty if no token came.
};

// Keeps the latest kCapacity placement records. Thread-safe.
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
