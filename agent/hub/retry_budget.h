#pragma once

#include <algorithm>

#include "absl/time/clock.h"
#include "core/base/log.h"
#include "core/base/stall_watchdog.h"
#include "core/base/status.h"
#include "core/base/units.h"

namespace rekindle::hub {

// Logs why, and waits. A StallWatchdog does not take the wait for a hang.
inline void WaitToRetry(const Status& reason, absl::Duration delay) {
  constexpr absl::Duration kSlice = absl::Milliseconds(250);
  LogWarning("{}; trying again in {}", Message(reason), FormatTime(delay));
  for (; delay > absl::ZeroDuration(); delay -= kSlice) {
    NoteProgress("waiting for the hub");
    absl::SleepFor(std::min(delay, kSlice));
  }
}

// Allows so many attempts in a row, with pauses that double.
class RetryBudget {
 public:
  RetryBudget(int attempts, absl::Duration first_delay)
      : attempts_(attempts), first_delay_(first_delay) {}

  // Whether to try again after `status`. If so, says so and waits.
  bool After(const Status& status) {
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
