#pragma once

#include <cstdint>
#include <functional>
#include <list>
#include <mutex>
#include <string>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/time/time.h"
#include "core/base/fair_share.h"
#include "core/model_catalog.h"

namespace rekindle {

// Holds the requests whose model has no engine ready, for a bounded time and in bounded numbers.
// Thread-safe. Release() calls `may_go_on` and each request's `has_left` under the queue's lock.
class HeldRequestQueue {
 public:
  static constexpr int64_t kMaxRequests = 1024;
  static constexpr int64_t kMaxBytes = int64_t{64} << 20;

  struct Outcome {
    std::function<void(Status)> done;
    Status status;
  };

  // Takes `request` by moving from it. If there is no room, fails and leaves `request` as it was.
  Status Add(HeldRequest& request, absl::Duration max_wait, absl::Time now);
  // Removes each request whose model name passes `may_go_on`, whose client has left, or whose time
  // is up. Only those whose time is up get an error. The caller must call each outcome's `done`
  // with its status.
  std::vector<Outcome> Release(absl::FunctionRef<bool(const std::string& name)> may_go_on,
                               absl::Time now);

  // Counts the requests for any of `names`, and those that name no model.
  int CountFor(const std::vector<std::string>& names) const;

 private:
  struct Entry {
    HeldRequest request;
    absl::Duration max_wait;
    absl::Time arrival;
  };

  mutable std::mutex mutex_;
  std::list<Entry> entries_;
  FairShare requests_{kMaxRequests};
  FairShare bytes_{kMaxBytes};
};

}  // namespace rekindle
