// What a run sends, and when.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/time/time.h"
#include "tools/workload/trace.h"

namespace rekindle {

enum class Scenario { kTranslation, kGeneration, kSummary, kReasoning, kChat, kDocuments };

enum class ArrivalPattern {
  kConcurrency,  // `load` requests in flight: each end starts the next.
  kConstant,     // `load` requests a second, evenly spaced.
  kPoisson,      // `load` requests a second, at random.
  kUsers,        // `load` users, each pausing for think_time.
  kTrace,        // `load` copies of the trace; a fraction takes some of its sessions.
};

struct WorkloadSpec {
  Scenario scenario = Scenario::kSummary;
  std::shared_ptr<const Trace> trace;  // With kTrace only. It replaces the scenario and lengths.
  ArrivalPattern arrivals = ArrivalPattern::kConcurrency;
  double load = 1;  // Positive, and whole if LoadIsWhole(). The one number a capacity search moves.

  int input_tokens = 2000;  // New in each request: for `chat` and `documents`, the question.
  int output_tokens = 100;
  int document_tokens = 0;  // Before the question, and the same in all of a user's requests.
  int turns = 1;            // Of a conversation, after which its user starts another.
  // From an answer's end to the next question; for `documents`, from question to question.
  absl::Duration think_time;

  // Requests due within `warmup` are not measured. Those after it are, until there are `requests`
  // of them, `duration` has passed or the trace ends. Then the load goes on for `cooldown`.
  absl::Duration warmup;
  std::optional<int> requests;
  std::optional<absl::Duration> duration;
  absl::Duration cooldown;

  uint64_t seed = 1;  // Decides the times and the prompts; other seeds share no prefix.
};

const std::vector<std::pair<std::string, Scenario>>& ScenarioNames();

// The scenario's own lengths, arrivals and think time.
WorkloadSpec ScenarioSpec(Scenario scenario);

bool LoadIsWhole(const WorkloadSpec& spec);

// The mean requests a second that an open loop offers: for a trace, counting its copies.
std::optional<double> OfferedRate(const WorkloadSpec& spec);

// All but the load, as in "summary 2000/100"; and the load, as in "8 users".
std::string DescribeWorkload(const WorkloadSpec& spec);
std::string DescribeLoad(const WorkloadSpec& spec);

}  // namespace rekindle
