// Tests the router with scripted agents, whose events the test sends one by one.
#include "controller/routing/router.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "tests/support/mailbox.h"
#include "tests/support/status_matchers.h"
#include "tests/support/streams.h"

namespace rekindle {
namespace {

using testing::ContainsRegex;

constexpr int kAgents = 6;
constexpr Token kEnd = 99;

struct Started {
  int agent = 0;
  GenerateRequest request;
  EventSink sink;

  void Say(const std::vector<Token>& tokens, int cached_tokens = 0) const {
    sink(Accepted{"engine-0"});
    for (const Token token : tokens) {
      sink(SampledToken{
          token, 0, {}, {200, 0, {{cached_tokens}}, 200 - cached_tokens, {1, 0, 2}, 3}});
    }
  }
};

class ScriptedAgent final : public Generator {
 public:
  ScriptedAgent(int number, Mailbox<Started>& started, Mailbox<int>& released)
      : number_(number), started_(started), released_(released) {}

  std::unique_ptr<Generation> Generate(GenerateRequest request, EventSink sink) override {
    struct Held final : Generation {
      explicit Held(ScriptedAgent& by) : agent(by) {}
      ~Held() override { agent.released_.Put(agent.number_); }
      ScriptedAgent& agent;
    };
    started_.Put({number_, std::move(request), std::move(sink)});
    return std::make_unique<Held>(*this);
  }

 private:
  const int number_;
  Mailbox<Started>& started_;
  Mailbox<int>& released_;
};

class RouterTest : public testing::Test {
 protected:
  void Join(int agents) {
    for (int agent = 0; agent < agents; ++agent) {
      const auto scripted = std::make_shared<ScriptedAgent>(agent, started_, released_);
      router_.Attach(agent, {scripted.get(), scripted, std::to_string(agent)});
      Report(agent, /*ready=*/true);
    }
  }

  void Report(int agent, bool ready, bool evacuate = false, int blocks = 100) {
    EngineLoad load;
    load.ready = ready;
    load.evacuate = evacuate;
    load.blocks = load.free_blocks = load.max_running = blocks;
    router_.OnReport(agent, {EngineReport{0, load}, {}, {}});
  }

  PendingReply Begin() {
    GenerateRequest request;
    request.prompt = RandomTokens(200, 1, 90);
    request.sampling.max_tokens = 4;
    request.sampling.stop_tokens = {kEnd};
    return {router_, request};
  }

  static std::vector<Token> TokensOf(const Reply& reply) {
    std::vector<Token> tokens;
    for (const SampledToken& token : reply.tokens) tokens.push_back(token.token);
    return tokens;
  }

  Mailbox<Started> started_;
  Mailbox<int> released_;
  Metrics metrics_{"pool", "model"};
  Router router_{metrics_, absl::Hours(1)};
};

TEST_F(RouterTest, SaysSoWhenNoEngineIsInService) {
  Join(1);
  Report(0, /*ready=*/false);
  const Status failure = Begin().Wait().failure;
  EXPECT_TRUE(absl::IsUnavailable(failure) && FailsWith(failure, "no engine"));
  EXPECT_TRUE(FailsWith(router_.Readiness(), "no engine"));
}

TEST_F(RouterTest, AStreamGoesOnFromItsLastTokenAndKeepsItsFirstUsage) {
  Join(2);
  PendingReply pending = Begin();
  const Started first = started_.Take();
  first.Say({1, 2}, /*cached_tokens=*/64);
  router_.Detach(first.agent);
  const Started second = started_.Take();
  EXPECT_NE(second.agent, first.agent);
  EXPECT_EQ(second.request.generated, (std::vector<Token>{1, 2}));
  first.sink(SampledToken{7, 0, {}});  // A late token of the lost agent must be ignored.
  second.Say({3, 4}, /*cached_tokens=*/192);
  second.sink(Finished{FinishReason::kLength, {200, 4, {{192}}, 8, {10, 20, 30}, 60}});

  const Reply reply = pending.Wait();
  EXPECT_EQ(TokensOf(reply), (std::vector<Token>{1, 2, 3, 4}));
  EXPECT_EQ(reply.engine, fmt::format("{}/engine-0", first.agent));
  EXPECT_EQ(reply.finished.usage.total_cached_tokens(), 64);
  EXPECT_EQ(std::pair(reply.finished.usage.device.total_s(), reply.finished.usage.dollars),
            std::pair(63.0, 63.0));
  EXPECT_EQ(reply.finished.engine, fmt::format("{}/engine-0", second.agent));
  EXPECT_TRUE(second.request.was_accepted && !first.request.was_accepted);
  EXPECT_THAT(metrics_.Render(), ContainsRegex("rekindle_failovers_total\\{[^}]*\\} 1\n"));
}

TEST_F(RouterTest, AnEngineThatDiesAfterTheLastTokenAddsNone) {
  Join(2);
  for (const auto& [tokens, reason] : {std::pair(std::vector<Token>{1, kEnd}, FinishReason::kStop),
                                       {{1, 2, 3, 4}, FinishReason::kLength}}) {
    PendingReply pending = Begin();
    const Started only = started_.Take();
    only.Say(tokens);
    only.sink(Failed{Unavailable("gone")});
    const Reply reply = pending.Wait();
    EXPECT_TRUE(IsOk(reply.failure));
    EXPECT_EQ(TokensOf(reply), tokens);
    EXPECT_EQ(reply.finished.reason, reason);
  }
  EXPECT_TRUE(started_.empty());
}

TEST_F(RouterTest, TriesAreBoundedByTheKindOfFailure) {
  Join(kAgents);
  for (const auto& [error, tries] : {std::pair(InvalidArgument("bad"), 1),
                                     {ResourceExhausted("full"), 2},
                                     {Unavailable("crashed"), 4}}) {
    PendingReply pending = Begin();
    std::set<int> tried;
    for (int i = 0; i < tries; ++i) {
      const Started attempt = started_.Take();
      tried.insert(attempt.agent);
      attempt.sink(Failed{error});
    }
    EXPECT_EQ(pending.Wait().failure, error);
    EXPECT_EQ(tried.size(), tries);
  }
}

TEST_F(RouterTest, AStreamLeavesAStuckEngineOnlyOnceAnotherIsReady) {
  Join(2);
  Report(1, /*ready=*/false);
  PendingReply pending = Begin();
  const Started first = started_.Take();
  Report(0, /*ready=*/false, /*evacuate=*/true);
  Report(1, /*ready=*/true, /*evacuate=*/false, /*blocks=*/2);
  first.Say({1});
  Report(1, /*ready=*/true);
  const Started second = started_.Take();
  EXPECT_EQ(second.request.generated, std::vector<Token>{1});
  EXPECT_EQ(released_.Take(), 0);
  first.sink(Finished{FinishReason::kCancelled, {}});
  second.Say({kEnd});
  second.sink(Finished{});
  EXPECT_EQ(TokensOf(pending.Wait()), (std::vector<Token>{1, kEnd}));
}

TEST_F(RouterTest, ARequestThatHangsEnginesDoesNotReachThemAll) {
  Join(kAgents);
  PendingReply pending = Begin();
  Started attempt;
  for (int i = 0; i < 4; ++i) {
    attempt = started_.Take();
    attempt.Say({});
    Report(attempt.agent, /*ready=*/false, /*evacuate=*/true);
  }
  attempt.sink(Finished{});
  EXPECT_TRUE(IsOk(pending.Wait().failure));
  EXPECT_TRUE(started_.empty());
}

TEST_F(RouterTest, ARequestThatKillsEachEngineAfterATokenDoesNotReachThemAll) {
  Join(kAgents);
  GenerateRequest request;
  request.prompt = {1};
  PendingReply pending(router_, request);
  for (int i = 0; i < 4; ++i) {
    const Started attempt = started_.Take();
    attempt.Say({1});
    attempt.sink(Failed{Unavailable("crashed")});
  }
  EXPECT_TRUE(FailsWith(pending.Wait().failure, "crashed"));
  EXPECT_TRUE(started_.empty());
}

TEST_F(RouterTest, AStreamWithoutAnEngineWaitsAndCanBeCancelled) {
  Join(1);
  PendingReply kept = Begin();
  PendingReply dropped = Begin();
  for (const Token token : {1, 2}) started_.Take().Say({token});
  router_.Detach(0);
  dropped.Cancel();
  EXPECT_EQ(dropped.Wait().finished.reason, FinishReason::kCancelled);
  Join(1);
  EXPECT_EQ(started_.Take().request.generated, std::vector<Token>{1});
  router_.ShutDown();
  EXPECT_TRUE(FailsWith(kept.Wait().failure, "shutting down"));
}

}  // namespace
}  // namespace rekindle
