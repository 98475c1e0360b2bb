#include <gmock/gmock.h>

#include "tools/report/render.h"

namespace rekindle {
namespace {

using absl::Seconds;
using testing::HasSubstr;
using testing::Not;

RequestRecord Served(double due_s, double first_s, double last_s, int output_tokens) {
  RequestRecord record;
  record.due = record.sent = Seconds(due_s);
  record.first_token = Seconds(first_s);
  record.last_token = Seconds(last_s);
  record.input_tokens = 100;
  record.output_tokens = output_tokens;
  return record;
}

// Returns a run of four measured requests over 10 s, between a warm-up and a cool-down that would
// spoil each figure if they were counted.
RunReport Example(MetricDefinitions definitions = MetricDefinitions::kGenAiPerf) {
  RunLog log;
  log.records = {Served(0, 50, 60, 999), Served(10, 10.5, 11.5, 101), Served(11, 14, 15, 51),
                 Served(12, 13, 13, 1),  Served(13, 0, 20, 0),        Served(19, 0, 99, 0)};
  log.records[0].is_measured = log.records[5].is_measured = false;
  log.records[4].failure = log.records[5].failure = "HTTP 500";
  log.records[1].cached_tokens = 60;
  log.records[2].sent = Seconds(13);
  WorkloadSpec spec;
  spec.warmup = Seconds(5);
  return Summarize(spec, log, {.definitions = definitions});
}

TEST(Summarize, FollowsGenAiPerf) {
  const RunReport run = Example();
  EXPECT_DOUBLE_EQ(run.ttft_s.mean, 1.5);
  EXPECT_DOUBLE_EQ(run.ttft_s.p50, 1);
  EXPECT_DOUBLE_EQ(run.ttft_s.p90, 2.6);
  EXPECT_EQ(run.itl_s.count, 2);
  EXPECT_DOUBLE_EQ(run.itl_s.mean, 0.015);
  EXPECT_DOUBLE_EQ(run.e2e_s.max, 4);
  EXPECT_DOUBLE_EQ(run.output_tokens_per_s, 15.3);
  EXPECT_DOUBLE_EQ(run.user_tokens_per_s, 75);
  EXPECT_DOUBLE_EQ(run.requests_per_s, 0.3);
  EXPECT_EQ(run.cached_fraction, 0.2);
}

TEST(Summarize, BetweenAWarmUpAndACoolDownThroughputDoesNotDependOnLatency) {
  WorkloadSpec spec;
  spec.warmup = spec.cooldown = Seconds(20);
  RunLog log;
  for (int second = 0; second < 50; ++second) {
    log.records.emplace_back(Served(second, second + 1, second + 14.5, 7)).is_measured =
        second >= 20 && second < 30;
  }
  const RunReport run = Summarize(spec, log, {});
  EXPECT_DOUBLE_EQ(run.requests_per_s, 1);
  EXPECT_DOUBLE_EQ(run.output_tokens_per_s, 7);
}

TEST(Summarize, FollowsLlmPerfOnRequest) {
  const RunReport run = Example(MetricDefinitions::kLlmPerf);
  EXPECT_NEAR(run.itl_s.mean, (1.5 / 101 + 4.0 / 51 + 1) / 3, 1e-9);
  EXPECT_DOUBLE_EQ(run.output_tokens_per_s, 153.0 / 15);
  EXPECT_EQ(run.slo_attainment, Example().slo_attainment);
}

TEST(Summarize, AFailureIsCountedShownAndMissesTheTargets) {
  const RunReport runs[] = {Example(), Example()};
  EXPECT_EQ(runs[0].requests, 4);
  EXPECT_EQ(runs[0].failed, 1);
  EXPECT_EQ(runs[0].slo_attainment, 0.5);
  for (const std::string& text : {RenderTable({runs, 1}), RenderTable(runs), RenderHtml(runs)}) {
    EXPECT_THAT(text, HasSubstr("2 failed: HTTP 500"));
    EXPECT_THAT(text, HasSubstr("1 of these were in warm-up or cool-down"));
    EXPECT_THAT(text, HasSubstr("requests left 667ms late"));
  }
}

TEST(GapHistogram, PercentilesAreCloseAtEveryScale) {
  for (const double unit : {1e-7, 1e-3, 3.0}) {
    GapHistogram gaps;
    for (int i = 1; i <= 1000; ++i) gaps.Add(i * unit, 10'000'000);
    const Distribution summary = gaps.Summarize();
    EXPECT_NEAR(summary.mean / unit, 500.5, 1e-6);
    EXPECT_NEAR(summary.p50 / unit, 500, 500 * 0.004);
    EXPECT_NEAR(summary.p99 / unit, 990, 990 * 0.004);
    EXPECT_EQ(summary.max, 1000 * unit);
  }
}

TEST(Render, WhatWasNotMeasuredIsNotZero) {
  const RunReport runs[] = {Summarize({}, {}, {})};
  EXPECT_THAT(RenderJson(runs), HasSubstr(R"("p50": null)"));
  EXPECT_THAT(RenderJson(runs), HasSubstr(R"("cached_fraction": null)"));
  EXPECT_THAT(RenderTable(runs), Not(HasSubstr("0ms  ")));
  EXPECT_THAT(RenderHtml(runs), Not(testing::ContainsRegex("nan|inf[^o]")));
}

TEST(Render, MarksASimulationAndShowsItsFigures) {
  RunReport runs[] = {Example()};
  EXPECT_THAT(RenderJson(runs), Not(HasSubstr("capacity")));
  runs[0].is_simulated = true;
  runs[0].capacity = 770;
  runs[0].extras = {{"preemptions", 31}};
  for (const std::string& text : {RenderTable(runs), RenderJson(runs), RenderHtml(runs)}) {
    EXPECT_THAT(text,
                testing::AllOf(HasSubstr("simulated"), HasSubstr("770"), HasSubstr("preemptions")));
  }
}

TEST(Render, TextStaysText) {
  const std::string text = "<script>\"&{}\x1b[2J\xff";
  RunReport runs[] = {Example(), Example()};
  runs[0].series = runs[0].load = runs[0].capacity_unit = text;
  runs[0].capacity = 1;
  runs[0].failures[text] = 1;
  runs[0].extras = {{text, 1}};
  EXPECT_THAT(RenderHtml(runs), Not(HasSubstr("<script")));
  EXPECT_THAT(RenderHtml(runs), HasSubstr("&lt;script&gt;&quot;&amp;{}"));
  EXPECT_THAT(RenderTable(runs) + RenderTable({runs, 1}), Not(HasSubstr("\x1b")));
  EXPECT_THAT(RenderJson(runs), HasSubstr("<script>\\\"&{}\\u001b[2J\xef\xbf\xbd"));
}

}  // namespace
}  // namespace rekindle
