#include <nlohmann/json.hpp>

#include "tools/report/render.h"

namespace rekindle {
namespace {

using Json = nlohmann::ordered_json;

// A figure with no measurements is null, so that it cannot be mistaken for a perfect result.
Json ToJson(const Distribution& values) {
  const auto known = [&](double value) { return values.count > 0 ? Json(value) : Json(); };
  return {{"mean", known(values.mean)},
          {"p50", known(values.p50)},
          {"p90", known(values.p90)},
          {"p99", known(values.p99)},
          {"max", known(values.max)}};
}

Json OrNull(std::optional<double> value) { return value ? Json(*value) : Json(); }

Json ToJson(const RunCost& cost) {
  Json dollars;
  for (const CostComponent component : kComponents) {
    dollars[std::string(ComponentName(component))] = cost.dollars_per_hour[component];
  }
  dollars["total"] = cost.dollars_per_hour.total();
  return {{"gpus", cost.equipment.gpus},
          {"nodes", cost.equipment.nodes},
          {"host_bytes", cost.equipment.host_bytes},
          {"nvme_bytes", cost.equipment.nvme_bytes},
          {"shared_bytes", cost.equipment.shared_bytes},
          {"dollars_per_hour", dollars},
          {"dollars_per_million_output_tokens", OrNull(cost.dollars_per_million_tokens())},
          {"output_tokens_per_dollar", OrNull(cost.tokens_per_dollar())},
          {"estimated_watts", cost.watts},
          {"estimated_output_tokens_per_joule", OrNull(cost.tokens_per_joule())}};
}

Json ToJson(const RunReport& run) {
  Json json;
  json["kind"] = run.is_simulated ? "simulated" : "measured";
  json["series"] = run.series;
  json["load"] = run.load;
  json["load_amount"] = run.load_amount;
  json["load_unit"] = run.load_unit;
  json["seed"] = run.seed;
  json["definitions"] =
      run.options.definitions == MetricDefinitions::kLlmPerf ? "llmperf" : "genai-perf";
  json["interrupted"] = run.was_interrupted;
  json["requests"] = run.requests;
  json["failed"] = run.failed;
  json["failed_unmeasured"] = run.failed_unmeasured;
  json["failures"] = run.failures;
  json["warnings"] = run.warnings;
  json["duration_s"] = run.duration_s;
  json["ttft_s"] = ToJson(run.ttft_s);
  json["itl_s"] = ToJson(run.itl_s);
  json["gap_s"] = ToJson(run.gap_s);
  json["e2e_s"] = ToJson(run.e2e_s);
  json["send_lag_s"] = ToJson(run.send_lag_s);
  json["mean_input_tokens"] = run.mean_input_tokens;
  json["mean_output_tokens"] = run.mean_output_tokens;
  json["output_tokens_per_s"] = run.output_tokens_per_s;
  json["user_tokens_per_s"] = run.user_tokens_per_s;
  json["requests_per_s"] = run.requests_per_s;
  json["cached_fraction"] = OrNull(run.cached_fraction);
  json["slo_ttft_s"] = absl::ToDoubleSeconds(run.options.slo_ttft);
  json["slo_itl_s"] = absl::ToDoubleSeconds(run.options.slo_itl);
  json["slo_attainment"] = run.slo_attainment;
  if (run.capacity) {
    json["capacity"] = *run.capacity;
    json["capacity_unit"] = run.capacity_unit;
  }
  if (run.cost) json["cost"] = ToJson(*run.cost);
  for (const auto& [name, value] : run.extras) json[name] = value;
  return json;
}

}  // namespace

std::string RenderJson(std::span<const RunReport> runs, const SizingAdvice* advice) {
  Json json;
  Json& list = json["runs"] = Json::array();
  for (const RunReport& run : runs) list.push_back(ToJson(run));
  if (advice != nullptr) {
    json["advice"] = {{"findings", advice->findings},
                      {"searched", advice->searched},
                      {"cheapest_runs", advice->cheapest_runs},
                      {"nvme_pays_from", OrNull(advice->nvme_pays_from)}};
  }
  return json.dump(2, ' ', /*ensure_ascii=*/false, Json::error_handler_t::replace) + "\n";
}

}  // namespace rekindle
