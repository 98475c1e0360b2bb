#include "core/base/stall_watchdog.h"

#include <condition_variable>
#include <cstdlib>
#include <mutex>
#include <string>

#include "core/base/background_log.h"
#include "core/base/log.h"
#include "core/base/units.h"

namespace rekindle {
namespace {

constexpr absl::Duration kTick = absl::Milliseconds(250);

struct LatestProgress {
  std::mutex mutex;
  std::string activity = "starting";
  // The age is counted in ticks, so that time for which the process is suspended does not count.
  absl::Duration age;
};

LatestProgress& Latest() {
  static LatestProgress latest;
  return latest;
}

void Watch(const std::stop_token& stop, absl::Duration timeout) {
  LatestProgress& latest = Latest();
  std::unique_lock lock(latest.mutex);
  std::condition_variable_any stopped;
  for (latest.age = absl::ZeroDuration(); latest.age <= timeout; latest.age += kTick) {
    stopped.wait_for(lock, stop, absl::ToChronoMilliseconds(kTick), [] { return false; });
    if (stop.stop_requested()) return;
  }
  LogError("giving up after {} without progress while {}", FormatTime(timeout), latest.activity);
  FinishLog();
  std::_Exit(EXIT_FAILURE);
}

}  // namespace

void NoteProgress(std::string_view activity) {
  LatestProgress& latest = Latest();
  const std::lock_guard lock(latest.mutex);
  latest.activity = activity;
  latest.age = absl::ZeroDuration();
}

StallWatchdog::StallWatchdog(absl::Duration timeout) : thread_(Watch, timeout) {}

}  // namespace rekindle
