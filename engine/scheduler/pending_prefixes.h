#pragma once

#include <algorithm>
#include <vector>

#include "engine/scheduler/policies.h"
#include "engine/scheduler/running_set.h"

namespace rekindle {

// A snapshot of the running jobs that are still computing or loading their prompts. A request that
// shares a prefix with one of them waits, and then finds that prefix in the pool, so the prefix is
// computed only once. It is valid until a job leaves the running set.
class PendingPrefixes {
 public:
  PendingPrefixes(const RunningSet& running, const AdmissionPolicy& policy)
      : policy_(policy), jobs_(running.prefetches().begin(), running.prefetches().end()) {
    for (const Sequence* sequence : running.sequences()) {
      if (!sequence->kv.decoding() || sequence->output().empty()) jobs_.push_back(sequence);
    }
  }

  // Adds a job that was admitted after the snapshot was taken.
  void Add(const EngineJob& job) { jobs_.push_back(&job); }

  // A request never waits for a job that is less urgent than itself.
  bool ShouldWait(const Sequence& sequence) const {
    return std::ranges::any_of(jobs_, [&](const EngineJob* other) {
      if (other->priority > sequence.priority) return false;
      const int shared = sequence.kv.BlocksToAwait(other->kv);
      return shared > 0 && policy_.WaitForPrefix(shared);
    });
  }

 private:
  const AdmissionPolicy& policy_;
  std::vector<const EngineJob*> jobs_;
};

}  // namespace rekindle
