#pragma once

#include <cstdint>
#include <functional>
#include <list>
#include <string>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/time/time.h"
#include "core/base/fair_share.h"
#include "core/model_catalog.h"

namespace rekindle {

// Requests whose model has no engine ready, for a bounded time and in bounded numbers. Pure, and
// not thread-safe.
class HeldRequestQueue {
 public:
  static constexpr int64_t kMaxRequests = 1024;
  static constexpr int64_t kMaxBytes = int64_t{64} << 20;

  struct Outcome {
    std::function<void(Status)> done;
    Status status;
  };

  // An error, with `waiter` left as it was, if there is no room.
  Status Add(HeldRequest& waiter, absl::Duration max_wait, absl::Time now);
  // Removes those that may go on, whose time is up or whose client has left.
  std::vector<Outcome> Release(absl::FunctionRef<bool(const std::string& name)> may_go_on,
                               absl::Time now);

  int CountFor(const std::vector<std::string>& names) const;

 private:
  struct Entry {
    HeldRequest waiter;
    absl::Duration max_wait;
    absl::Time arrival;
  };

  std::list<Entry> entries_;
  FairShare requests_{kMaxRequests};
  FairShare bytes_{kMaxBytes};
};

}  // namespace rekindle
