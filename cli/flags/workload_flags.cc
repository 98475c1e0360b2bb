#include "cli/flags/workload_flags.h"

#include <algorithm>
#include <cmath>

#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"

namespace rekindle {
namespace {

constexpr int kMaxTokens = 10'000'000;
constexpr int kMaxPromptTokens = 100'000'000;
constexpr int kMaxClients = 10'000'000;

// A leading zero shows that a comma was meant to separate thousands: "1,000" must not become runs
// of 1 and 0, nor "2,048" runs of 2 and 48.
bool HasLeadingZero(const std::string& part) {
  return part.size() > 1 && part[0] == '0' && part[1] != '.';
}

FlagType<Sweep> SweepValue(bool is_whole, int max) {
  const auto parse = [=](const std::string& text) -> StatusOr<Sweep> {
    Sweep values;
    const std::vector<std::string> parts = absl::StrSplit(text, ',');
    for (const std::string& part : parts) {
      if (!values.empty() && HasLeadingZero(part)) {
        return InvalidArgument("\"{}\": a comma separates runs, not thousands or decimals", text);
      }
      double& value = values.emplace_back();
      if (!absl::SimpleAtod(part, &value) || !(value > 0 && value <= max) ||
          (is_whole && value != std::floor(value))) {
        return InvalidArgument("\"{}\" is not a {}number above 0 and up to {}", part,
                               is_whole ? "whole " : "", max);
      }
    }
    return values;
  };
  return {is_whole ? "N,..." : "R,...", parse, [](const Sweep&) { return std::string(); }};
}

Status CheckTraceFlags(const WorkloadSettings& settings) {
  if (!settings.trace) {
    return settings.copies.empty() ? OkStatus() : InvalidArgument("--copies needs --trace");
  }
  const std::pair<const char*, bool> scenario_flags[] = {
      {"scenario", settings.scenario.has_value()},
      {"concurrency", !settings.concurrency.empty()},
      {"users", !settings.users.empty()},
      {"arrivals", settings.arrivals.has_value()},
      {"input-tokens", !settings.input_tokens.empty()},
      {"output-tokens", !settings.output_tokens.empty()},
      {"document-tokens", settings.document_tokens.has_value()},
      {"turns", settings.turns.has_value()},
      {"think-time", settings.think_time.has_value()},
  };
  for (const auto& [name, is_given] : scenario_flags) {
    if (!is_given) continue;
    return InvalidArgument(
        "--{} does not go with --trace, which has its own times and lengths; scale it with "
        "--copies or --rate",
        name);
  }
  return OkStatus();
}

Status CheckFlags(const WorkloadSettings& settings) {
  RETURN_IF_ERROR(CheckTraceFlags(settings));
  const int loads = !settings.concurrency.empty() + !settings.rate.empty() +
                    !settings.users.empty() + !settings.copies.empty();
  if (loads > 1) {
    return InvalidArgument("give only one of --concurrency, --rate, --users and --copies");
  }
  if (settings.arrivals && settings.rate.empty()) return InvalidArgument("--arrivals needs --rate");
  if (settings.turns && settings.scenario != Scenario::kChat) {
    return InvalidArgument("--turns needs --scenario chat");
  }
  return OkStatus();
}

StatusOr<WorkloadSpec> BaseSpec(const WorkloadSettings& settings) {
  WorkloadSpec spec = ScenarioSpec(settings.scenario.value_or(Scenario::kSummary));
  if (!settings.concurrency.empty()) spec.arrivals = ArrivalPattern::kConcurrency;
  if (!settings.users.empty()) spec.arrivals = ArrivalPattern::kUsers;
  if (!settings.rate.empty()) spec.arrivals = settings.arrivals.value_or(ArrivalPattern::kPoisson);
  if (settings.think_time && spec.arrivals == ArrivalPattern::kConcurrency) {
    return InvalidArgument("--think-time needs --users; with --concurrency nobody pauses");
  }
  spec.document_tokens = settings.document_tokens.value_or(spec.document_tokens);
  spec.turns = settings.turns.value_or(spec.turns);
  spec.think_time = settings.think_time.value_or(spec.think_time);
  spec.requests = settings.requests;
  spec.duration = settings.duration;
  spec.warmup = settings.warmup.value_or(spec.warmup);
  spec.cooldown = settings.cooldown.value_or(spec.cooldown);
  if (settings.seed) spec.seed = *settings.seed;
  if (!settings.trace) return spec;

  ASSIGN_OR_RETURN(Trace trace, ReadTrace(*settings.trace));
  if (spec.warmup >= trace.span) {
    return InvalidArgument("{} lasts {}, so --warmup {} leaves nothing to measure", trace.name,
                           FormatTime(trace.span), FormatTime(spec.warmup));
  }
  spec.trace = std::make_shared<const Trace>(std::move(trace));
  spec.arrivals = ArrivalPattern::kTrace;
  return spec;
}

Sweep OrDefault(const Sweep& values, double fallback) {
  return values.empty() ? Sweep{fallback} : values;
}

Sweep Loads(const WorkloadSettings& settings, const WorkloadSpec& base) {
  if (!settings.concurrency.empty()) return settings.concurrency;
  if (!settings.users.empty()) return settings.users;
  if (settings.rate.empty()) return OrDefault(settings.copies, base.load);
  Sweep loads = settings.rate;
  if (base.trace) {
    for (double& load : loads) load /= *OfferedRate(base);
  }
  return loads;
}

// With a request rate, the default is a minute's worth of requests. With a number of clients, each
// sends at least five requests and at least one whole conversation.
int DefaultRequests(const WorkloadSpec& spec) {
  const double each = IsClosedLoop(spec) ? std::max(spec.turns, 5) : 60;
  return static_cast<int>(std::clamp(each * spec.load, 10.0, 1e9));
}

Status CheckSize(const WorkloadSpec& spec) {
  if (spec.trace && spec.load * static_cast<double>(spec.trace->rows.size()) > 1e8) {
    return InvalidArgument("{} of {} are over 100 million requests", DescribeLoad(spec),
                           spec.trace->name);
  }
  if (int64_t{spec.turns} * (spec.input_tokens + spec.output_tokens) > kMaxPromptTokens) {
    return InvalidArgument("--turns {} makes prompts of over 100 million tokens", spec.turns);
  }
  return OkStatus();
}

}  // namespace

std::vector<Flag> WorkloadFlags(WorkloadSettings& settings) {
  const auto arrivals = ChoiceValue<ArrivalPattern>(
      {{"poisson", ArrivalPattern::kPoisson}, {"constant", ArrivalPattern::kConstant}});
  return {
      {"scenario", settings.scenario, ChoiceValue(ScenarioNames()), "What to send [summary]"},
      {"trace", settings.trace, PathValue("FILE"), "Replay Mooncake JSONL or Azure CSV instead"},
      {"concurrency", settings.concurrency, SweepValue(true, kMaxClients),
       "Requests in flight; a list makes one run for each"},
      {"rate", settings.rate, SweepValue(false, kMaxClients), "Requests a second"},
      {"arrivals", settings.arrivals, arrivals, "How --rate spaces the requests [poisson]"},
      {"users", settings.users, SweepValue(true, kMaxClients), "Users who pause between requests"},
      {"think-time", settings.think_time, TimeValue(),
       "The mean pause of --users [10s]; for documents, the time from question to question [20s]"},
      {"copies", settings.copies, SweepValue(false, kMaxClients),
       "Copies of the trace at once; may be a fraction [1]"},
      {"input-tokens", settings.input_tokens, SweepValue(true, kMaxTokens),
       "Prompt length; for chat and documents, of each question"},
      {"output-tokens", settings.output_tokens, SweepValue(true, kMaxTokens), "Answer length"},
      {"document-tokens", settings.document_tokens, IntegerValue(0, kMaxTokens),
       "Length of a document before the question [23000 for documents]"},
      {"turns", settings.turns, IntegerValue(1), "Questions in a chat [8]"},
      {"requests", settings.requests, IntegerValue(1), "Measure this many requests"},
      {"duration", settings.duration, TimeValue(absl::Milliseconds(1)),
       "Measure the requests that are due within this time"},
      {"warmup", settings.warmup, TimeValue(), "Unmeasured load before the measured requests"},
      {"cooldown", settings.cooldown, TimeValue(), "Unmeasured load after the measured requests"},
      {"seed", settings.seed, IntegerValue(0), "Decides the prompts and their times"},
  };
}

StatusOr<std::vector<WorkloadSpec>> PlanRuns(const WorkloadSettings& settings) {
  RETURN_IF_ERROR(CheckFlags(settings));
  ASSIGN_OR_RETURN(const WorkloadSpec base, BaseSpec(settings));
  std::vector<WorkloadSpec> runs;
  for (const double input_tokens : OrDefault(settings.input_tokens, base.input_tokens)) {
    for (const double output_tokens : OrDefault(settings.output_tokens, base.output_tokens)) {
      for (const double load : Loads(settings, base)) {
        WorkloadSpec& spec = runs.emplace_back(base);
        spec.input_tokens = static_cast<int>(input_tokens);
        spec.output_tokens = static_cast<int>(output_tokens);
        spec.load = load;
        if (!spec.trace && !spec.requests && !spec.duration) spec.requests = DefaultRequests(spec);
        RETURN_IF_ERROR(CheckSize(spec));
      }
    }
  }
  return runs;
}

}  // namespace rekindle
