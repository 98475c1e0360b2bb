// Ends a process whose download or load of a model has hung. A read from a dead mount or a call
// into a stuck driver cannot be cancelled, so exiting is the only way to be restarted.
#pragma once

#include <string_view>
#include <thread>

#include "absl/time/time.h"

namespace rekindle {

// Records that the process is getting on with `activity`, such as "reading model.safetensors".
// Call it before each step that may block. Thread-safe; it has no effect without a StallWatchdog.
void NoteProgress(std::string_view activity);

// While it lives, the process exits with status 1 if no thread calls NoteProgress() for `timeout`.
// The last line of the log then names the latest activity.
class StallWatchdog {
 public:
  static constexpr absl::Duration kDefaultTimeout = absl::Minutes(10);

  explicit StallWatchdog(absl::Duration timeout = kDefaultTimeout);

 private:
  std::jthread thread_;
};

}  // namespace rekindle
