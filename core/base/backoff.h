#pragma once

#include <algorithm>
#include <condition_variable>
#include <mutex>
#include <random>
#include <stop_token>

#include "absl/time/time.h"

namespace rekindle {

// Gives the pauses between the tries of an operation that keeps failing. They double up to a limit,
// and vary at random so that clients do not retry together. Not thread-safe.
class Backoff {
 public:
  absl::Duration Next() {
    ceiling_ = std::clamp(ceiling_ * 2, absl::Milliseconds(250), absl::Seconds(10));
    return ceiling_ * std::uniform_real_distribution(0.5, 1.0)(random_);
  }
  void Reset() { ceiling_ = absl::ZeroDuration(); }

 private:
  absl::Duration ceiling_;
  std::minstd_rand random_{std::random_device()()};
};

// Sleeps for `time`, but returns early when `stop` is requested.
inline void SleepUnlessStopped(absl::Duration time, const std::stop_token& stop) {
  std::mutex mutex;
  std::unique_lock lock(mutex);
  std::condition_variable_any().wait_for(lock, stop, absl::ToChronoNanoseconds(time),
                                         [] { return false; });
}

}  // namespace rekindle
