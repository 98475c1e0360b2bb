#pragma once

#include <cstdint>
#include <utility>

#include "absl/container/btree_set.h"

namespace rekindle {

// The share of the requested blocks by which a tier's hits may fall short of LRU's.
inline constexpr double kAllowedShortfall = 0.0045;

// The most blocks of hits that can be lost with a page. A hit ends at the first page that is
// missing, so of the pages that one request was the last to use, only the highest stake counts.
struct Stake {
  uint32_t request = 0;  // Zero for a page that counts by itself.
  int blocks = 1;
};

// How a tier has fared against LRU, in blocks of hits.
struct LruComparison {
  int64_t lead_blocks = 0;     // The tier's hits so far, less those that LRU would have had.
  int64_t at_risk_blocks = 0;  // The hits that LRU could serve now and the tier could not.
};

// Bounds what a tier can lose by departing from LRU. Its credit is the tier's lead over LRU plus
// kAllowedShortfall of the blocks requested. Giving up a page that LRU would keep puts the page's
// stake at risk, and is allowed only while the credit covers all that is at risk. A hit can be lost
// only if it was at risk, so the credit never runs out, whatever is requested next.
//
// Not thread-safe.
class RiskBudget {
 public:
  // Counts a request for `blocks`. Credit beyond twice the tier's `capacity_pages` lapses, so that
  // a lead from long ago does not pay for losses under today's traffic.
  void AddRequest(int64_t blocks, int64_t capacity_pages);
  // Counts the blocks by which a hit was longer than LRU's. It is negative for a shorter hit.
  void AddLead(int64_t blocks);

  // Whether `blocks` more may be put at risk. Covers(0) says that nothing is overdrawn.
  bool Covers(int64_t blocks) const {
    return static_cast<double>(comparison_.at_risk_blocks + blocks) <= credit_;
  }
  bool Covers(Stake stake) const { return Covers(AddedRisk(stake)); }
  void Risk(Stake stake);
  // Undoes a Risk(), and returns the blocks that are no longer at risk.
  int Release(Stake stake);

  const LruComparison& comparison() const { return comparison_; }

 private:
  int AddedRisk(Stake stake) const;

  double credit_ = 0;
  LruComparison comparison_;
  absl::btree_multiset<std::pair<uint32_t, int>> at_risk_;  // The stakes that name a request.
};

}  // namespace rekindle
