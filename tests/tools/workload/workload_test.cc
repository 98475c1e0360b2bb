#include "tools/workload/workload.h"

#include <gmock/gmock.h>

#include <map>
#include <set>

#include "tests/support/status_matchers.h"

namespace rekindle {
namespace {

using absl::Seconds;
using Requests = std::vector<WorkloadRequest>;
using testing::ElementsAre;

// Plays the workload against a server that takes `service` for every request.
Requests Play(const WorkloadSpec& spec, absl::Duration service, bool succeeds = true) {
  Workload workload(spec);
  Requests sent;
  size_t ended = 0;
  while (!workload.Done()) {
    if (ended < sent.size() && sent[ended].due + service <= workload.NextDue()) {
      workload.End(sent[ended].id, sent[ended].due + service, succeeds);
      ++ended;
    } else {
      EXPECT_FALSE(workload.Pop(workload.NextDue() - absl::Nanoseconds(1)));
      sent.push_back(workload.Pop(workload.NextDue()).value());
    }
  }
  EXPECT_EQ(ended, sent.size());
  return sent;
}

WorkloadSpec Spec(Scenario scenario, ArrivalPattern arrivals, double load, int requests) {
  WorkloadSpec spec = ScenarioSpec(scenario);
  spec.arrivals = arrivals;
  spec.load = load;
  spec.requests = requests;
  return spec;
}

WorkloadSpec TraceSpec(const std::string& text, double copies = 1) {
  WorkloadSpec spec;
  spec.arrivals = ArrivalPattern::kTrace;
  spec.trace = std::make_shared<Trace>(Must(ParseTrace(text)));
  spec.load = copies;
  return spec;
}

std::vector<double> DueSeconds(const Requests& requests) {
  std::vector<double> times;
  for (const auto& request : requests) times.push_back(absl::ToDoubleSeconds(request.due));
  return times;
}

std::map<uint64_t, Requests> BySession(const Requests& requests) {
  std::map<uint64_t, Requests> sessions;
  for (const auto& request : requests) sessions[request.session].push_back(request);
  return sessions;
}

int SharedTokens(const WorkloadRequest& a, const WorkloadRequest& b) {
  const std::vector<Token> first = PromptTokens(a.prompt), second = PromptTokens(b.prompt);
  return static_cast<int>(std::ranges::mismatch(first, second).in1 - first.begin());
}

TEST(Prompt, EqualSegmentsGiveEqualTokensWithinTheRange) {
  const PromptSegment prompt[] = {{7, 300}, {8, 300}, {7, 100}};
  const std::vector<Token> tokens = PromptTokens(prompt, {.first = 5, .count = 4});
  ASSERT_EQ(tokens.size(), 700);
  EXPECT_THAT(std::set(tokens.begin(), tokens.end()), ElementsAre(5, 6, 7, 8));
  EXPECT_TRUE(std::equal(&tokens[0], &tokens[100], &tokens[600]));
  EXPECT_FALSE(std::equal(&tokens[0], &tokens[100], &tokens[300]));
}

TEST(Workload, ConcurrencyStartsOneRequestForEachThatEnds) {
  const Requests sent =
      Play(Spec(Scenario::kSummary, ArrivalPattern::kConcurrency, 3, 7), Seconds(2));
  EXPECT_THAT(DueSeconds(sent), ElementsAre(0, 0, 0, 2, 2, 2, 4));
  EXPECT_EQ(PromptLength(sent[6].prompt), 2000);
  EXPECT_EQ(sent[6].answer.length, 100);
  for (size_t i = 1; i < sent.size(); ++i) EXPECT_EQ(SharedTokens(sent[0], sent[i]), 0);
}

TEST(Workload, AnOpenLoopDoesNotWaitForTheServer) {
  const Requests sent = Play(Spec(Scenario::kChat, ArrivalPattern::kConstant, 4, 4), Seconds(100));
  EXPECT_THAT(DueSeconds(sent), ElementsAre(0, 0.25, 0.5, 0.75));
}

TEST(Workload, PoissonGapsAreExponential) {
  const auto times =
      DueSeconds(Play(Spec(Scenario::kSummary, ArrivalPattern::kPoisson, 50, 10000), {}));
  int long_gaps = 0;
  for (size_t i = 1; i < times.size(); ++i) long_gaps += times[i] - times[i - 1] > 1.0 / 50;
  EXPECT_NEAR(times.back(), 200, 8);
  EXPECT_NEAR(long_gaps / 10000.0, std::exp(-1), 0.02);
}

TEST(Workload, TheSeedDecidesTimesAndPrompts) {
  WorkloadSpec spec = Spec(Scenario::kChat, ArrivalPattern::kPoisson, 1, 50);
  const Requests first = Play(spec, Seconds(1)), again = Play(spec, Seconds(1));
  ++spec.seed;
  const Requests other = Play(spec, Seconds(1));
  EXPECT_EQ(DueSeconds(first), DueSeconds(again));
  EXPECT_EQ(first.back().prompt, again.back().prompt);
  EXPECT_NE(DueSeconds(first), DueSeconds(other));
  for (const auto& request : other) EXPECT_NE(request.prompt[0], first[1].prompt[0]);
}

TEST(Workload, WarmUpAndCoolDownAreSentButNotMeasured) {
  WorkloadSpec by_count = Spec(Scenario::kSummary, ArrivalPattern::kConstant, 1, 3);
  by_count.warmup = Seconds(2);
  by_count.cooldown = Seconds(1.5);
  WorkloadSpec by_time = by_count;
  by_time.requests.reset();
  by_time.duration = Seconds(2.5);
  for (const WorkloadSpec& spec : {by_count, by_time}) {
    std::string marks;
    for (const auto& request : Play(spec, Seconds(5))) marks += request.is_measured ? 'M' : '-';
    EXPECT_EQ(marks, "--MMM-");
  }
}

TEST(Workload, AChatTurnExtendsTheLastPromptAndAnswerAfterAPause) {
  for (const ArrivalPattern arrivals : {ArrivalPattern::kUsers, ArrivalPattern::kPoisson}) {
    size_t longest = 0;
    for (const auto& [_, turns] :
         BySession(Play(Spec(Scenario::kChat, arrivals, 2, 300), Seconds(3)))) {
      longest = std::max(longest, turns.size());
      for (size_t i = 1; i < turns.size(); ++i) {
        std::vector<PromptSegment> expected = turns[i - 1].prompt;
        expected.insert(expected.end(), {turns[i - 1].answer, turns[i].prompt.back()});
        EXPECT_EQ(turns[i].prompt, expected);
        EXPECT_TRUE(turns[i - 1].is_continued);
        EXPECT_GE(turns[i].due - turns[i - 1].due, Seconds(3 + 5));
      }
    }
    EXPECT_EQ(longest, 8);
  }
}

TEST(Workload, AFailedTurnEndsItsConversation) {
  const WorkloadSpec spec = Spec(Scenario::kChat, ArrivalPattern::kUsers, 1, 5);
  EXPECT_EQ(BySession(Play(spec, Seconds(1), /*succeeds=*/false)).size(), 5);
}

TEST(Workload, DocumentUsersAskEveryPeriodWithJitterThatDoesNotAddUp) {
  const auto users =
      BySession(Play(Spec(Scenario::kDocuments, ArrivalPattern::kUsers, 5, 500), Seconds(4)));
  ASSERT_EQ(users.size(), 5);
  for (const auto& [_, asked] : users) {
    EXPECT_EQ(PromptLength(asked.back().prompt), 23256);
    EXPECT_EQ(SharedTokens(asked[0], asked.back()), 23000);
    std::vector<double> offsets = DueSeconds(asked);
    for (size_t i = 0; i < offsets.size(); ++i) offsets[i] -= 20.0 * static_cast<double>(i);
    EXPECT_THAT(std::ranges::min(offsets) - offsets[0], testing::DoubleNear(-1.8, 0.2));
    EXPECT_THAT(std::ranges::max(offsets) - offsets[0], testing::DoubleNear(1.8, 0.2));
  }
}

TEST(Workload, ADocumentUserWaitsForASlowAnswer) {
  const auto times =
      DueSeconds(Play(Spec(Scenario::kDocuments, ArrivalPattern::kUsers, 1, 9), Seconds(30)));
  for (size_t i = 1; i < times.size(); ++i) EXPECT_NEAR(times[i] - times[i - 1], 31, 1.001);
}

std::string Row(int time_ms, int input, const std::string& ids, const std::string& session = "") {
  return fmt::format(R"({{"timestamp":{},"input_length":{},"output_length":10,"hash_ids":[{}],)"
                     R"("session_id":"{}"}})"
                     "\n",
                     time_ms, input, ids, session);
}

TEST(Replay, KeepsTimesLengthsAndSharedPrefixes) {
  const Requests sent = Play(
      TraceSpec(Row(5000, 1100, "0,1,2") + Row(6500, 1030, "0,1,3") + Row(7000, 600, "0,4")), {});
  EXPECT_THAT(DueSeconds(sent), ElementsAre(0, 1.5, 2));
  EXPECT_EQ(PromptLength(sent[0].prompt), 1100);
  EXPECT_EQ(SharedTokens(sent[0], sent[1]), 1024);
  EXPECT_EQ(SharedTokens(sent[0], sent[2]), 512);
}

TEST(Replay, ATurnWaitsForTheLastOfItsSessionNamedOrInferred) {
  const std::string named =
      Row(0, 100, "1", "a") + Row(1000, 100, "2", "a") + Row(2000, 9, "3", "b");
  // The third row shares as much as the second, but is too short to hold the first one's answer.
  const std::string inferred =
      Row(0, 1100, "0,1,2") + Row(1000, 1200, "0,1,3") + Row(2000, 1101, "0,1,4");
  for (const std::string& text : {named, inferred}) {
    EXPECT_THAT(DueSeconds(Play(TraceSpec(text), Seconds(30))), ElementsAre(0, 2, 30));
  }
}

TEST(Replay, ACommonFirstBlockMakesNoSession) {
  const std::string text = Row(0, 600, "0,1") + Row(1000, 900, "0,2");
  EXPECT_THAT(DueSeconds(Play(TraceSpec(text), Seconds(30))), ElementsAre(0, 1));
}

TEST(Replay, SpreadsBurstsOverTheirPeriod) {
  std::string text;
  for (int i = 0; i < 40; ++i) text += Row(i / 10 * 3000, 1 + i, "");
  const Requests sent = Play(TraceSpec(text), {});
  const std::vector<double> times = DueSeconds(sent);
  EXPECT_EQ(std::set(times.begin(), times.end()).size(), 40);
  for (size_t i = 0; i < 40; ++i) {
    EXPECT_EQ(static_cast<int>(times[i] / 3), (PromptLength(sent[i].prompt) - 1) / 10);
  }
}

// Returns a trace of 200 sessions, each with three growing turns.
std::string Sessions(bool are_named) {
  std::string text;
  for (int s = 0; s < 200; ++s) {
    std::string ids = fmt::format("{},{}", 10 * s, 10 * s + 1);
    for (int turn = 0; turn < 3; ++turn) {
      text +=
          Row(s * 1001 + turn * 50'000, 512 * (2 + turn), ids, are_named ? std::to_string(s) : "");
      ids += fmt::format(",{}", 10 * s + 2 + turn);
    }
  }
  return text;
}

TEST(Replay, CopiesAddLoadButNoHits) {
  for (const bool are_named : {false, true}) {
    const WorkloadSpec spec = TraceSpec(Sessions(are_named), 4);
    const Requests sent = Play(spec, Seconds(1));
    ASSERT_EQ(sent.size(), 2400);
    EXPECT_LT(sent.back().due, spec.trace->span);
    // A prompt that an earlier one held whole would be a hit that the trace does not have.
    std::set<uint64_t> seen;
    for (const auto& request : sent) {
      EXPECT_FALSE(seen.contains(request.prompt.back().content));
      for (const PromptSegment& segment : request.prompt) seen.insert(segment.content);
    }
    for (const auto& [_, turns] : BySession(sent)) {
      for (size_t i = 1; i < turns.size(); ++i) {
        EXPECT_EQ(turns[i].due - turns[i - 1].due, Seconds(50));
      }
    }
  }
}

TEST(Replay, AFractionOfACopyTakesWholeSessionsAndGrowsByAddingSome) {
  const auto fewer = BySession(Play(TraceSpec(Sessions(false), 0.25), {}));
  const auto more = BySession(Play(TraceSpec(Sessions(false), 0.5), {}));
  EXPECT_NEAR(fewer.size(), 50, 20);
  EXPECT_NEAR(more.size(), 100, 20);
  for (const auto& [session, turns] : fewer) {
    EXPECT_EQ(turns.size(), 3);
    EXPECT_TRUE(more.contains(session));
  }
}

TEST(Trace, ALongSystemPromptDoesNotTieAllRowsTogether) {
  std::string text;
  for (int i = 0; i < 100; ++i) text += Row(100 * i, 2048, fmt::format("0,1,2,{}", 10 + i / 2));
  std::set<uint64_t> families;
  const Trace trace = Must(ParseTrace(text));
  for (const TraceRow& row : trace.rows) families.insert(row.family);
  EXPECT_EQ(families.size(), 50);
}

}  // namespace
}  // namespace rekindle
