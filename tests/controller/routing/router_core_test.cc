// Tests what needs control of the clock or of the core's options. router_test.cc covers failover.
#include "controller/routing/router_core.h"

#include <gtest/gtest.h>

#include "tests/support/status_matchers.h"

namespace rekindle {
namespace {

// Records the core's decisions.
struct RecordingDriver final : RouterCore::Driver {
  struct Start {
    RouterCore::AttemptId id;
    Placement placement;
    size_t keys = 0;
  };

  std::unique_ptr<Generation> StartAttempt(RouterCore::AttemptId id, const Placement& placement,
                                           GenerateRequest /*request*/,
                                           std::span<const BlockKey> keys) override {
    starts.push_back({id, placement, keys.size()});
    return nullptr;
  }
  void Deliver(RouterCore::StreamId /*id*/, GenerateEvent event) override {
    events.push_back(std::move(event));
  }
  void ScheduleRetry(RouterCore::StreamId /*id*/, absl::Duration delay) override {
    retry_delay = delay;
  }

  std::vector<Start> starts;
  std::vector<GenerateEvent> events;
  std::optional<absl::Duration> retry_delay;
};

class RouterCoreTest : public testing::Test {
 protected:
  void Create(const RouterCore::Options& options, int agents) {
    driver_.starts.clear();
    core_.emplace(policy_, driver_, options);
    EngineLoad load;
    load.ready = true;
    load.blocks = load.free_blocks = load.max_running = 100;
    load.block_tokens = options.block_tokens;
    load.step_time.token_s = 1e-3;
    for (int agent = 0; agent < agents; ++agent) {
      core_->Attach(agent, "");
      core_->OnReport(agent, {EngineReport{0, load}, {}, {}}, now_);
    }
  }

  // Submits a prompt of 15 tokens, which its engine accepts and answers with one token.
  RecordingDriver::Start Begin(RouterCore::StreamId id) {
    GenerateRequest request;
    request.prompt.assign(15, 1);
    core_->Submit(id, request, {}, now_);
    RecordingDriver::Start start = driver_.starts.back();
    core_->OnEvent(start.id, Accepted{}, now_);
    core_->OnEvent(start.id, SampledToken{}, now_);
    return start;
  }

  absl::Time now_ = absl::UnixEpoch();
  LeastCostPolicy policy_;
  RecordingDriver driver_;
  std::optional<RouterCore> core_;
};

TEST_F(RouterCoreTest, AStreamWithoutAnEngineFailsWhenItsWaitIsOver) {
  Create({.resume_wait = absl::Seconds(10)}, 1);
  Begin(1);
  core_->Detach(0, now_);
  while (const auto delay = std::exchange(driver_.retry_delay, std::nullopt)) {
    core_->Retry(1, now_ += *delay);
  }
  EXPECT_EQ(now_ - absl::UnixEpoch(), absl::Seconds(10));
  EXPECT_TRUE(FailsWith(std::get<Failed>(driver_.events.back()).status, "was lost"));
}

TEST_F(RouterCoreTest, AResumedStreamIsKeyedInBlocksOfTheGivenSize) {
  Create({.block_tokens = 4}, 2);
  core_->Detach(Begin(1).placement.address.agent, now_);
  EXPECT_EQ(driver_.starts.back().id.number, 2);
  EXPECT_EQ(driver_.starts.back().keys, 4);
}

TEST_F(RouterCoreTest, AReservationEndsAtTheFirstEventUnlessReportsLag) {
  Create({}, 1);
  Begin(1);
  EXPECT_EQ(Begin(2).placement.cost.wait_s, 0);

  Create({.reports_precede_events = false}, 1);
  const Placement first = Begin(1).placement;
  const Placement second = Begin(2).placement;
  EXPECT_DOUBLE_EQ(second.cost.wait_s, first.cost.compute_s);
  EXPECT_GT(second.cost.wait_s, 0);
  core_->Unreserve(first);
  core_->Unreserve(second);
  EXPECT_EQ(Begin(3).placement.cost.wait_s, 0);
}

TEST_F(RouterCoreTest, TheSameCallsChooseTheSameAmongEqualEngines) {
  std::array<std::vector<int>, 2> chosen;
  for (std::vector<int>& agents : chosen) {
    Create({}, 8);
    for (int id = 1; id <= 20; ++id) agents.push_back(Begin(id).placement.address.agent);
  }
  EXPECT_EQ(chosen[0], chosen[1]);
  EXPECT_LT(std::ranges::count(chosen[0], chosen[0][0]), 20);
}

}  // namespace
}  // namespace rekindle
