#include "tests/engine/models/golden_logits.h"

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>

#include "core/base/file.h"
#include "engine/check/blocking.h"
#include "engine/check/reference.h"
#include "engine/cpu/cpu_device.h"
#include "engine/models/model_config.h"
#include "engine/weights/load_model.h"
#include "tests/support/status_matchers.h"

namespace rekindle {
namespace {

std::vector<Step> StepsEndingAt(const std::vector<int>& positions, const std::vector<Token>& tokens,
                                int budget, const CacheShape& shape) {
  std::vector<Step> steps;
  int start = 0;
  for (const int position : positions) {
    while (start <= position) {
      const int end = std::min(start + budget, position + 1);
      Slice& slice = steps.emplace_back().slices.emplace_back();
      slice.position = start;
      slice.tokens.assign(tokens.begin() + start, tokens.begin() + end);
      AssignPages(shape, slice);
      start = end;
    }
    steps.back().slices[0].sample.emplace();
  }
  return steps;
}

}  // namespace

LogitRows Logits(Device& device, const Model& model, const std::vector<Token>& tokens,
                 const std::vector<int>& positions, int budget) {
  const int length = static_cast<int>(tokens.size());
  const CacheShape shape = model.program.kv.shape();
  const auto backend = Must(device.NewBackend(model, {.blocks = PagesOfSequence(shape, length),
                                                      .step_tokens = length,
                                                      .step_slices = 1,
                                                      .context_tokens = length,
                                                      .threads = 1}));
  LogitRows rows;
  for (const Step& step : StepsEndingAt(positions, tokens, budget, shape)) {
    Must(RunAndWait(*backend, step));
    if (step.slices[0].sample) rows.push_back(backend->ReadLogits());
  }
  return rows;
}

Model LoadModelIn(const std::filesystem::path& folder, Device& device) {
  const ModelConfig config = Must(ReadModelConfig(folder));
  return Must(LoadModel(config.program, config.quantization, Must(OpenWeights(folder)), device));
}

GoldenLogits::GoldenLogits(const std::string& name) {
  const auto golden =
      nlohmann::json::parse(Must(ReadFile("tests/engine/models/goldens/" + name + ".json")));
  golden.at("tokens").get_to(tokens_);
  golden.at("positions").get_to(positions_);
  golden.at("ids").get_to(ids_);
  golden.at("logits").get_to(expected_);
  tolerance_ = 3 * golden.at("f16_kv_shift").get<double>();
}

LogitRows GoldenLogits::RunOnReference(const Model& model, int budget) const {
  LogitRows rows =
      ReferenceLogits(model, StepsEndingAt(positions_, tokens_, budget, model.program.kv.shape()));
  std::erase(rows, std::vector<float>());
  return rows;
}

double GoldenLogits::LargestDifference(const LogitRows& rows) const {
  double largest = 0;
  for (size_t row = 0; row < expected_.size(); ++row) {
    for (size_t i = 0; i < ids_.size(); ++i) {
      const double difference = std::abs(rows.at(row).at(ids_[i]) - expected_[row].at(i));
      if (std::isnan(difference)) return difference;  // NaN fails every comparison.
      largest = std::max(largest, difference);
    }
  }
  return largest;
}

double Error(const std::string& name, const std::filesystem::path& folder, const Fault& fault) {
  const std::unique_ptr<Device> device = NewCpuDevice();
  Model model = LoadModelIn(folder, *device);
  if (fault) fault(model.program);
  const GoldenLogits golden(name);
  return golden.Error(golden.Run(*device, model));
}

}  // namespace rekindle
