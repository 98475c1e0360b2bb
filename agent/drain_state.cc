#include "agent/drain_state.h"

#include <utility>

#include "core/base/log.h"

namespace rekindle {

EngineReport DrainState::ReportOf(int engine) const {
  const EngineState& state = engines_.at(engine);
  EngineReport report{engine, state.load};
  report.load.ready &= stage_ == Stage::kServing && !state.stuck;
  report.load.evacuate = stage_ == Stage::kHandingOver || state.stuck;
  return report;
}

void DrainState::Report(AgentReport report) {
  const std::lock_guard lock(mutex_);
  if (report.engine) {
    engines_[report.engine->index].load = report.engine->load;
    report.engine = ReportOf(report.engine->index);
  }
  reports_(std::move(report));
}

void DrainState::Enter(Stage stage) {
  const std::lock_guard lock(mutex_);
  stage_ = stage;
  for (const auto& [engine, state] : engines_) reports_({ReportOf(engine), {}, {}});
}

void DrainState::SetStuck(int engine, bool stuck) {
  const std::lock_guard lock(mutex_);
  if (std::exchange(engines_.at(engine).stuck, stuck) == stuck) return;
  if (stuck) LogError("engine-{} is stuck in a step; its streams move if they can", engine);
  if (!stuck) LogInfo("engine-{} has ended that step, and takes requests again", engine);
  reports_({ReportOf(engine), {}, {}});
}

Status DrainState::Readiness() const {
  const std::lock_guard lock(mutex_);
  for (const auto& [engine, state] : engines_) {
    if (ReportOf(engine).load.ready) return OkStatus();
  }
  return Unavailable("no engine is in service");
}

std::shared_ptr<void> DrainState::BeginStream() {
  const std::lock_guard lock(mutex_);
  if (stage_ != Stage::kServing) return nullptr;
  ++streams_;
  return {this, [](DrainState* state) {
            const std::lock_guard end_lock(state->mutex_);
            if (--state->streams_ == 0) state->idle_.notify_all();
          }};
}

void DrainState::WaitUntilIdle(absl::Duration timeout) {
  std::unique_lock lock(mutex_);
  idle_.wait_for(lock, absl::ToChronoMilliseconds(timeout), [this] { return streams_ == 0; });
}

}  // namespace rekindle
