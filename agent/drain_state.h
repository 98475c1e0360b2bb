#pragma once

#include <condition_variable>
#include <functional>
#include <map>
#include <memory>
#include <mutex>

#include "absl/time/time.h"
#include "core/base/status.h"
#include "core/report.h"

namespace rekindle {

// Tracks whether an agent takes new work, and how many streams still run. The engines' reports pass
// through it, and it adds what an engine cannot know about itself: that the agent is draining, or
// that the engine is stuck in a step. Thread-safe.
class DrainState {
 public:
  // From kRefusing on, no engine is reported as ready. In kHandingOver, the reports also ask
  // routers to move the running streams elsewhere.
  enum class Stage { kServing, kRefusing, kHandingOver };

  // `reports` is called with one report at a time.
  explicit DrainState(std::function<void(AgentReport)> reports) : reports_(std::move(reports)) {}

  void Report(AgentReport report);
  void Enter(Stage stage);
  void SetStuck(int engine, bool stuck);
  Status Readiness() const;

  // Counts one stream as running until the result is destroyed. Returns null if new work is
  // refused, in which case a report has already said so.
  std::shared_ptr<void> BeginStream();
  void WaitUntilIdle(absl::Duration timeout);

 private:
  struct EngineState {
    EngineLoad load;
    bool stuck = false;
  };

  EngineReport ReportOf(int engine) const;

  const std::function<void(AgentReport)> reports_;
  mutable std::mutex mutex_;
  std::condition_variable idle_;
  std::map<int, EngineState> engines_;
  Stage stage_ = Stage::kServing;
  int streams_ = 0;
};

}  // namespace rekindle
