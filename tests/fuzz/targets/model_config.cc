// The input is a config.json.
#include "engine/models/model_config.h"

#include <algorithm>
#include <cmath>

#include "core/base/file.h"
#include "engine/program/buffer_plan.h"
#include "engine/program/costs.h"
#include "engine/weights/weight_values.h"
#include "tests/fuzz/targets/targets.h"
#include "tests/support/files.h"

namespace rekindle::fuzz {
namespace {

bool RunModelConfig(std::string_view input) {
  static const TempFolder folder;
  WriteFile(folder.path() / "config.json", input);
  const StatusOr<ModelConfig> config = ReadModelConfig(folder.path());
  if (!config.ok()) return false;
  const Program& program = config->program;
  const KvLayout& kv = program.kv;
  const CacheShape shape = kv.shape();
  REKINDLE_CHECK(config->max_context_tokens > 0 && kv.page_bytes() > 0);
  REKINDLE_CHECK(shape.full_pages + shape.window_pages > 0 && shape.full_pages <= 1);
  REKINDLE_CHECK((shape.window_pages > 0) == (shape.window_tokens > 0));
  REKINDLE_CHECK(shape.state_pages * kv.page_bytes() >= kv.state.bytes());
  for (const std::vector<float>& table : program.rope_frequencies) {
    REKINDLE_CHECK(std::ranges::all_of(table, [](float value) { return std::isfinite(value); }));
  }
  for (const Weight& weight : program.weights) {
    REKINDLE_CHECK(weight.elements() > 0 && CheckEncoding(weight).ok());
  }
  const BufferPlan plan = PlanBuffers(program);
  for (const Op& any : program.ops) {
    for (const ValueId value : ValuesRead(any)) REKINDLE_CHECK(plan.buffer_of.at(value) >= 0);
    if (const auto* attention = std::get_if<op::Attention>(&any)) {
      REKINDLE_CHECK(std::isfinite(attention->scale) && attention->scale > 0);
    }
    if (const auto* rope = std::get_if<op::Rope>(&any)) {
      const int64_t pairs = std::ssize(program.rope_frequencies.at(rope->frequencies));
      REKINDLE_CHECK(pairs % 8 == 0 && 2 * pairs <= kv[rope->group].head_size);
    }
    if (const auto* space = std::get_if<op::StateSpace>(&any)) {
      REKINDLE_CHECK(std::isfinite(space->least_step) && space->least_step <= space->greatest_step);
    }
  }
  const ProgramCosts costs = CostsOf(program);
  REKINDLE_CHECK(costs.active_parameters > 0 && costs.active_parameters <= costs.parameters);
  return true;
}

std::vector<std::string> ModelConfigSeeds() {
  std::vector<std::string> seeds;
  for (const char* name : {"granitemoehybrid", "linear_rope", "llama3", "mixtral", "qwen2",
                           "qwen3_moe", "yarn_mscale", "qwen3_5", "qwen3_5_moe", "gpt_oss",
                           "gemma4", "gemma4_moe", "nemotron_h", "nemotron_h_latent"}) {
    const std::filesystem::path folder = std::filesystem::path("tests/engine/models/data") / name;
    seeds.push_back(ReadFile(folder / "config.json").value());
  }
  return seeds;
}

}  // namespace

Target ModelConfigFile() { return {"model-config", RunModelConfig, ModelConfigSeeds}; }

}  // namespace rekindle::fuzz
