#pragma once

#include <algorithm>

#include "absl/time/clock.h"
#include "core/base/log.h"
#include "core/base/stall_watchdog.h"
#include "core/base/status.h"
#include "core/base/units.h"

namespace rekindle::hub {

// Logs `reason` and sleeps for `delay`. It notes progress meanwhile, so that a StallWatchdog does
// not take the wait for a hang.
inline void WaitToRetry(const Status& reason, absl::Duration delay) {
  constexpr absl::Duration kSlice = absl::Milliseconds(250);
  LogWarning("{}; trying again in {}", Message(reason), FormatTime(delay));
  for (; delay > absl::ZeroDuration(); delay -= kSlice) {
    NoteProgress("waiting for the hub");
    absl::SleepFor(std::min(delay, kSlice));
  }
}

// Allows a number of attempts in a row, with pauses between them that double. Not thread-safe.
class RetryBudget {
 public:
  RetryBudget(int attempts, absl::Duration first_delay)
      : attempts_(attempts), first_delay_(first_delay) {}

  // Returns true, after logging and pausing, if `status` is Unavailable and an attempt is left.
  bool WaitIfRetryable(const Status& status) {
    if (!absl::IsUnavailable(status) || ++failures_ >= attempts_) return false;
    WaitToRetry(status, first_delay_ * (1 << (failures_ - 1)));
    return true;
  }

  void Reset() { failures_ = 0; }

 private:
  const int attempts_;
  const absl::Duration first_delay_;
  int failures_ = 0;
};

}  // namespace rekindle::hub
