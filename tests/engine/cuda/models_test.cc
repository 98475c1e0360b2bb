// Runs the tiny checkpoints of every family and format on an emulated GPU, and compares their
// logits with those that the transformers library gave in float32.
#include <cmath>
#include <nlohmann/json.hpp>
#include <numeric>

#include "core/base/file.h"
#include "engine/check/blocking.h"
#include "engine/models/model_config.h"
#include "engine/weights/load_model.h"
#include "tests/engine/cuda/emulated_gpu.h"
#include "tests/engine/models/model_copy.h"
#include "tests/support/status_matchers.h"

namespace rekindle {
namespace {

class CudaModels : public EmulatedGpuTest {
 protected:
  // Returns the largest difference from the golden logits, as a fraction of their deviation.
  static double Error(const std::filesystem::path& folder, const std::filesystem::path& goldens) {
    const auto golden = nlohmann::json::parse(Must(ReadFile(goldens)));
    const std::vector<std::vector<float>> expected = golden.at("logits");
    std::vector<Token> ids(expected.front().size());
    std::iota(ids.begin(), ids.end(), 0);
    ids = golden.value("ids", ids);  // A file that names no tokens has the logits of all.
    const std::vector<Token> tokens = golden.at("tokens");
    const std::vector<int> positions = golden.at("positions");

    const auto gpu = Open();
    const ModelConfig config = Must(ReadModelConfig(folder));
    const Model model =
        Must(LoadModel(config.program, config.quantization, Must(OpenWeights(folder)), *gpu));
    const auto length = static_cast<int>(tokens.size());
    const CacheShape shape = model.program.kv.shape();
    const auto backend =
        Must(gpu->NewBackend(model, {PagesOfSequence(shape, length), length, 1, length}));

    Slice slice;
    slice.sample.emplace();
    double largest = 0;
    double squares = 0;
    for (size_t row = 0; row < positions.size(); ++row) {
      slice.tokens.assign(tokens.begin() + slice.position, tokens.begin() + positions[row] + 1);
      AssignPages(shape, slice);
      Must(RunAndWait(*backend, {{}, {slice}}));
      slice.position = positions[row] + 1;
      const std::vector<float> logits = backend->ReadLogits();
      for (size_t i = 0; i < ids.size(); ++i) {
        const double difference = std::abs(logits.at(ids[i]) - expected[row].at(i));
        if (std::isnan(difference)) return difference;  // NaN fails every comparison.
        largest = std::max(largest, difference);
        squares += expected[row][i] * expected[row][i];
      }
    }
    return largest / std::sqrt(squares / static_cast<double>(positions.size() * ids.size()));
  }
};

// The GPU rounds activations to BF16, by up to 2^-8, some twenty times on the way to the logits. A
// wrong key, scale or expert moves a logit by about its deviation.
constexpr double kBf16Tolerance = 0.1;

TEST_F(CudaModels, EachFamilyMatchesTransformers) {
  const std::filesystem::path models = "tests/engine/models";
  for (const std::string name :
       {"llama2", "llama3", "mistral", "qwen2", "qwen3", "qwen3_moe", "qwen3_moe_fused", "mixtral",
        "granite", "granitemoe", "granitemoehybrid", "granitemoehybrid_dense", "yarn",
        "yarn_mscale", "linear_rope", "dynamic_rope"}) {
    const double error = Error(models / "data" / name, models / "goldens" / (name + ".json"));
    EXPECT_LE(error, kBf16Tolerance) << name;
  }
}

TEST_F(CudaModels, EachFamilyWithAWindowOrAStateMatchesTransformers) {
  for (const int compute_capability : {80, 90}) {
    emulation::Install({.gpus = {{.compute_capability = compute_capability}}});
    for (const std::string name : kHybridTinyModels) {
      const double error = Error(TinyModel(name), "tests/engine/models/goldens/" + name + ".json");
      EXPECT_LE(error, kBf16Tolerance) << name << " on sm_" << compute_capability;
    }
  }
}

// The goldens come from the weights as each format's own tool decodes them, so quantisation itself
// is no part of the error.
TEST_F(CudaModels, EachFormatMatchesTransformers) {
  for (const int compute_capability : {80, 90}) {
    emulation::Install({.gpus = {{.compute_capability = compute_capability}}});
    int checkpoints = 0;
    for (const auto& entry : std::filesystem::directory_iterator("tests/engine/weights/data")) {
      if (!std::filesystem::exists(entry.path() / "golden.json")) continue;
      const double error = Error(entry.path(), entry.path() / "golden.json");
      EXPECT_LE(error, kBf16Tolerance) << entry.path() << " on sm_" << compute_capability;
      ++checkpoints;
    }
    EXPECT_GE(checkpoints, 16);
  }
}

}  // namespace
}  // namespace rekindle
