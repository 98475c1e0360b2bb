#pragma once

#include <condition_variable>
#include <functional>
#include <mutex>
#include <thread>

#include "core/base/backoff.h"

namespace rekindle {

// Runs a task on a thread of its own: soon after each trigger, and otherwise about once a second.
class TriggeredLoop {
 public:
  void Start(std::function<void()> task) {
    thread_ = std::jthread([this, task = std::move(task)](const std::stop_token& stop) {
      while (!stop.stop_requested()) {
        task();
        // Changes come in bursts, and this pause lets one run of the task cover a whole burst.
        SleepUnlessStopped(absl::Milliseconds(50), stop);
        std::unique_lock lock(mutex_);
        wake_.wait_for(lock, stop, std::chrono::seconds(1), [this] { return triggered_; });
        triggered_ = false;
      }
    });
  }

  // Waits for the task to return.
  void Stop() { thread_ = {}; }

  // Asks for the task to run soon. Any thread may call this, even before Start() or after Stop().
  void Trigger() {
    const std::lock_guard lock(mutex_);
    triggered_ = true;
    wake_.notify_one();
  }

 private:
  std::mutex mutex_;
  std::condition_variable_any wake_;
  bool triggered_ = false;
  std::jthread thread_;
};

}  // namespace rekindle
