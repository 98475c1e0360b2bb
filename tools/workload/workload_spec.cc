#include "tools/workload/workload_spec.h"

#include <algorithm>

namespace rekindle {

const std::vector<std::pair<std::string, Scenario>>& ScenarioNames() {
  static const std::vector<std::pair<std::string, Scenario>> names = {
      {"translation", Scenario::kTranslation},
      {"generation", Scenario::kGeneration},
      {"summary", Scenario::kSummary},
      {"reasoning", Scenario::kReasoning},
      {"chat", Scenario::kChat},
      {"documents", Scenario::kDocuments},
  };
  return names;
}

WorkloadSpec ScenarioSpec(Scenario scenario) {
  const auto with_lengths = [scenario](int input_tokens, int output_tokens) {
    WorkloadSpec spec;
    spec.scenario = scenario;
    spec.input_tokens = input_tokens;
    spec.output_tokens = output_tokens;
    spec.think_time = absl::Seconds(10);
    return spec;
  };
  if (scenario == Scenario::kTranslation) return with_lengths(1000, 1000);
  if (scenario == Scenario::kGeneration) return with_lengths(100, 1000);
  if (scenario == Scenario::kSummary) return with_lengths(2000, 100);
  if (scenario == Scenario::kReasoning) return with_lengths(100, 4000);

  WorkloadSpec spec = with_lengths(256, 128);
  spec.arrivals = ArrivalPattern::kUsers;
  spec.load = 8;
  if (scenario == Scenario::kChat) {
    spec.turns = 8;
  } else {
    spec.document_tokens = 23000;
    spec.think_time = absl::Seconds(20);
  }
  return spec;
}

bool IsClosedLoop(const WorkloadSpec& spec) {
  return spec.arrivals == ArrivalPattern::kConcurrency || spec.arrivals == ArrivalPattern::kUsers;
}

std::optional<double> OfferedRate(const WorkloadSpec& spec) {
  if (IsClosedLoop(spec)) return std::nullopt;
  if (spec.arrivals != ArrivalPattern::kTrace) return spec.load;
  return spec.load * static_cast<double>(spec.trace->rows.size()) /
         absl::ToDoubleSeconds(spec.trace->span);
}

std::string DescribeWorkload(const WorkloadSpec& spec) {
  if (spec.arrivals == ArrivalPattern::kTrace) return spec.trace->name;
  const auto named = std::find_if(ScenarioNames().begin(), ScenarioNames().end(),
                                  [&](const auto& name) { return name.second == spec.scenario; });
  std::string text = named->first + " ";
  if (spec.document_tokens > 0) text += fmt::format("{}+", spec.document_tokens);
  text += fmt::format("{}/{}", spec.input_tokens, spec.output_tokens);
  if (spec.turns > 1) text += fmt::format(", {} turns", spec.turns);
  return text;
}

std::string DescribeLoad(const WorkloadSpec& spec) {
  const bool is_one = spec.load == 1;
  switch (spec.arrivals) {
    case ArrivalPattern::kConcurrency:
      return fmt::format("{:.0f} at once", spec.load);
    case ArrivalPattern::kUsers:
      return fmt::format("{:.0f} {}", spec.load, is_one ? "user" : "users");
    case ArrivalPattern::kConstant:
      return fmt::format("{:.5g}/s constant", spec.load);
    case ArrivalPattern::kPoisson:
      return fmt::format("{:.5g}/s", spec.load);
    case ArrivalPattern::kTrace:
      break;
  }
  return fmt::format("{:.5g} {}", spec.load, is_one ? "copy" : "copies");
}

}  // namespace rekindle
