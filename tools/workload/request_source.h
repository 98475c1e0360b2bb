#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <queue>
#include <utility>
#include <vector>

#include "tools/workload/workload.h"

namespace rekindle {

// Makes requests for as long as it is asked to, because Workload decides where a run ends. The
// methods have the contracts of Workload's methods of the same names.
class RequestSource {
 public:
  virtual ~RequestSource() = default;

  virtual absl::Duration NextDue() const = 0;
  // Call this only while NextDue() is finite.
  virtual WorkloadRequest Pop(int64_t id) = 0;
  virtual void End(int64_t id, absl::Duration now, bool succeeded) = 0;
};

std::unique_ptr<RequestSource> MakeScenarioSource(const WorkloadSpec& spec);
std::unique_ptr<RequestSource> MakeTraceSource(const WorkloadSpec& spec);

// A queue of indices, ordered by the time at which they are due and then by value.
class DueQueue {
 public:
  void Push(absl::Duration due, int64_t index) { queue_.emplace(due, index); }

  absl::Duration NextDue() const {
    return queue_.empty() ? absl::InfiniteDuration() : queue_.top().first;
  }

  int64_t Pop() {
    const int64_t index = queue_.top().second;
    queue_.pop();
    return index;
  }

 private:
  using Entry = std::pair<absl::Duration, int64_t>;
  std::priority_queue<Entry, std::vector<Entry>, std::greater<>> queue_;
};

}  // namespace rekindle
