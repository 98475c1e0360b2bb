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
  REKINDLE_CHECK(config->max_context_tokens > 0 && program.kv.full.bytes_per_token() > 0);
  for (const std::vector<float>& table : program.rope_frequencies) {
    REKINDLE_CHECK(2 * std::ssize(table) == program.kv.full.head_size);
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
  }
  const ProgramCosts costs = CostsOf(program);
  REKINDLE_CHECK(costs.active_parameters > 0 && costs.active_parameters <= costs.parameters);
  return true;
}

std::vector<std::string> ModelConfigSeeds() {
  std::vector<std::string> seeds;
  for (const char* name : {"granitemoehybrid", "linear_rope", "llama3", "mixtral", "qwen2",
                           "qwen3_moe", "yarn_mscale"}) {
    const std::filesystem::path folder = std::filesystem::path("tests/engine/models/data") / name;
    seeds.push_back(ReadFile(folder / "config.json").value());
  }
  return seeds;
}

}  // namespace

Target ModelConfigFile() { return {"model-config", RunModelConfig, ModelConfigSeeds}; }

}  // namespace rekindle::fuzz
