#pragma once

#include <chrono>

#include "absl/time/time.h"

namespace rekindle {

// Returns a time that never jumps. Its epoch is arbitrary, so only differences mean anything.
// Classes that make decisions take the time as a parameter instead of calling this, so that tests
// and the simulator can control it.
inline absl::Time MonotonicNow() {
  return absl::UnixEpoch() + absl::FromChrono(std::chrono::steady_clock::now().time_since_epoch());
}

}  // namespace rekindle
