#pragma once

#include <chrono>

#include "absl/time/time.h"

namespace rekindle {

// Time that never jumps. Its epoch is arbitrary, so only differences mean anything. Drivers call
// this; the classes that decide are handed the time.
inline absl::Time MonotonicNow() {
  return absl::UnixEpoch() + absl::FromChrono(std::chrono::steady_clock::now().time_since_epoch());
}

}  // namespace rekindle
