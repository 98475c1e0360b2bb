// Describes what a run sends, and when.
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
  // This is set only with kTrace, and replaces the scenario and the lengths.
  std::shared_ptr<const Trace> trace;
  ArrivalPattern arrivals = ArrivalPattern::kConcurrency;
  // This is positive, and whole if IsClosedLoop(). It is the one number that a capacity search
  // varies.
  double load = 1;

  // The new tokens in each request. For `chat` and `documents`, that is the question.
  int input_tokens = 2000;
  int output_tokens = 100;
  // The tokens of a document that comes before the question in all of a user's requests.
  int document_tokens = 0;
  int turns = 1;  // The turns of a conversation, after which its user starts another.
  // The time from an answer's end to the next question. For `documents`, it is from one question to
  // the next.
  absl::Duration think_time;

  // Requests that are due within `warmup` are not measured. Later ones are, until `requests` of
  // them have been sent, `duration` has passed or the trace ends. Then the load goes on,
  // unmeasured, for `cooldown`.
  absl::Duration warmup;
  std::optional<int> requests;
  std::optional<absl::Duration> duration;
  absl::Duration cooldown;

  // It decides the times and the prompts. Runs with different seeds share no prefix.
  uint64_t seed = 1;
};

const std::vector<std::pair<std::string, Scenario>>& ScenarioNames();

// Returns a spec with the scenario's default lengths, arrivals and think time.
WorkloadSpec ScenarioSpec(Scenario scenario);

// Whether `load` counts users or concurrent requests. Such a run is a closed loop: new requests
// follow the ends of earlier ones. Any other is an open loop.
bool IsClosedLoop(const WorkloadSpec& spec);

// Returns the mean requests a second that an open loop offers, counting all copies of a trace.
// Returns nothing for a closed loop.
std::optional<double> OfferedRate(const WorkloadSpec& spec);

// The first describes all but the load, as in "summary 2000/100". The second describes the load, as
// in "8 users".
std::string DescribeWorkload(const WorkloadSpec& spec);
std::string DescribeLoad(const WorkloadSpec& spec);

}  // namespace rekindle
