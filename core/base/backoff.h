#pragma once

#include <algorithm>
#include <condition_variable>
#include <mutex>
#include <random>
#include <stop_token>

#include "absl/time/time.h"

namespace rekindle::kube {

// Pauses between tries. They double up to a limit, and vary so that clients do not retry together.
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

// Returns early when `stop` is requested.
inline void SleepUnlessStopped(absl::Duration time, const std::stop_token& stop) {
  std::mutex mutex;
  std::unique_lock lock(mutex);
  std::condition_variable_any().wait_for(lock, stop, absl::ToChronoNanoseconds(time),
                                         [] { return false; });
}

}  // namespace rekindle::kube
