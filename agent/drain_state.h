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

// Whether an agent takes work. Reports pass through it, and gain what an engine cannot know of
// itself: that the agent is leaving, or that the engine is stuck. Thread-safe.
class DrainState {
 public:
  enum class Stage { kServing, kRefusing, kHandingOver };

  // `reports` is called one report at a time.
  explicit DrainState(std::function<void(AgentReport)> reports) : reports_(std::move(reports)) {}

  void Report(AgentReport report);
  void Enter(Stage stage);
  void SetStuck(int engine, bool stuck);
  Status Readiness() const;

  // The stream lasts as long as the result. Null if new work is refused, which has then been
  // reported already.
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
