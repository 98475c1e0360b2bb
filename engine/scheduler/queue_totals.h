#pragma once

#include <string>
#include <vector>

#include "core/base/fair_share.h"
#include "core/report.h"
#include "engine/scheduler/sequence.h"

namespace rekindle {

// What the requests without blocks add to an engine's load. That is summed at every step with the
// rates of the moment, so their sizes lie side by side here. Prefetches do not count.
class QueueTotals {
 public:
  explicit QueueTotals(int max_waiting) : share_(max_waiting) {}

  // Adds `sequence`, or takes note of what it has come to hold.
  void Set(const Sequence& sequence);
  // Does nothing if it is not there.
  void Erase(const Sequence& sequence);

  // Whether it has `sequence` as that is now.
  bool IsCurrent(const Sequence& sequence) const;

  int size() const { return static_cast<int>(entries_.size()); }
  bool Admits(const std::string& tenant) const { return share_.Admits(tenant); }
  // `load` has its rates.
  void AddTo(EngineLoad& load) const;

 private:
  struct Entry {
    RequestId id = 0;
    int tokens = 0;
    int max_output_tokens = 0;
    StepWork prefill;
  };

  std::vector<Entry> entries_;  // By id.
  FairShare share_;
};

}  // namespace rekindle
