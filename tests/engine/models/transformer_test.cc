// Compares logits with those of the transformers library in float32, which
// scripts/goldens/logits.py records.
//
// The tolerance comes from the KV. K and V are stored as F16, which rounds them by up to 2^-11,
// while everything else is F32 and 2^13 times finer. How far that rounding moves the logits depends
// on the model, so the script measures it: `f16_kv_shift` is the largest change when transformers
// itself rounds K and V. Our error is another sample of the same noise, and its largest value may
// be three times that.
#include "engine/models/transformer.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <future>
#include <nlohmann/json.hpp>
#include <numeric>
#include <string>
#include <vector>

#include "core/base/file.h"
#include "engine/cpu/cpu_device.h"
#include "tests/engine/models/model_copy.h"
#include "tests/support/status_matchers.h"

namespace rekindle {
namespace {

// Runs `tokens` in slices that end at each of `positions`, and returns the logits there.
std::vector<std::vector<float>> Logits(Device& device, const Network& network,
                                       const std::vector<Token>& tokens,
                                       const std::vector<int>& positions) {
  const int length = static_cast<int>(tokens.size());
  const auto backend = Must(device.NewBackend(network, {.blocks = BlocksFor(length),
                                                        .step_tokens = length,
                                                        .step_slices = 1,
                                                        .context_tokens = length,
                                                        .threads = 1}));
  std::vector<std::vector<float>> rows;
  int start = 0;
  for (const int position : positions) {
    Step step;
    Slice& slice = step.slices.emplace_back();
    slice.position = start;
    slice.tokens.assign(tokens.begin() + start, tokens.begin() + position + 1);
    slice.blocks.resize(BlocksFor(position + 1));
    std::iota(slice.blocks.begin(), slice.blocks.end(), 0);
    slice.sample.emplace();
    std::promise<Status> promise;
    std::future<Status> result = promise.get_future();
    backend->Run(std::move(step), [done = std::move(promise)](const auto& drawn) mutable {
      done.set_value(drawn.status());
    });
    EXPECT_TRUE(IsOk(result.get()));
    rows.push_back(backend->ReadLogits());
    start = position + 1;
  }
  return rows;
}

enum class Fault { kNone, kNoQkvBias, kNoOutputBias, kNoHeadNorms, kSwappedHeadNorms };

// Passes a model's calls on, with one mistake.
class FaultyKernels final : public Kernels {
 public:
  FaultyKernels(Kernels& real, Fault fault) : real_(real), fault_(fault) {}

  void MatMul(Activation in, const Weights& matrix, const Weights* bias, Activation out) override {
    const Fault drops = out == Activation::kQkv ? Fault::kNoQkvBias : Fault::kNoOutputBias;
    real_.MatMul(in, matrix, fault_ == drops ? nullptr : bias, out);
  }
  void RotateAndStoreKv(int layer, const Weights* query_scale, const Weights* key_scale) override {
    if (fault_ == Fault::kNoHeadNorms) query_scale = key_scale = nullptr;
    if (fault_ == Fault::kSwappedHeadNorms) std::swap(query_scale, key_scale);
    real_.RotateAndStoreKv(layer, query_scale, key_scale);
  }
  void Embed(const Weights& table) override { real_.Embed(table); }
  void Norm(const Weights& scale) override { real_.Norm(scale); }
  void AddAndNorm(const Weights& scale) override { real_.AddAndNorm(scale); }
  void SwiGlu(const Weights& gate_up) override { real_.SwiGlu(gate_up); }
  void Attend(int layer) override { real_.Attend(layer); }
  void KeepSampledRows() override { real_.KeepSampledRows(); }

 private:
  Kernels& real_;
  Fault fault_;
};

class FaultyNetwork final : public Network {
 public:
  FaultyNetwork(const Network& real, Fault fault) : real_(real), fault_(fault) {}

  const ModelShape& shape() const override { return real_.shape(); }
  void Forward(Kernels& kernels) const override {
    FaultyKernels faulty(kernels, fault_);
    real_.Forward(faulty);
  }

 private:
  const Network& real_;
  Fault fault_;
};

// Returns the largest difference from the golden logits, as a multiple of the tolerance.
double Error(const std::string& name, const std::filesystem::path& folder,
             Fault fault = Fault::kNone) {
  const auto golden =
      nlohmann::json::parse(Must(ReadFile("tests/engine/models/goldens/" + name + ".json")));
  const std::vector<std::vector<float>> expected = golden.at("logits");
  const std::vector<Token> ids = golden.at("ids");

  const std::unique_ptr<Device> device = NewCpuDevice();
  const auto network = Must(LoadTransformer(folder, Must(ReadModelConfig(folder)), *device));
  const auto actual =
      Logits(*device, FaultyNetwork(*network, fault), golden.at("tokens"), golden.at("positions"));
  double largest = 0;
  for (size_t row = 0; row < expected.size(); ++row) {
    for (size_t i = 0; i < ids.size(); ++i) {
      const double difference = std::abs(actual.at(row).at(ids[i]) - expected[row].at(i));
      if (std::isnan(difference)) return difference;  // NaN fails every comparison.
      largest = std::max(largest, difference);
    }
  }
  return largest / (3 * golden.at("f16_kv_shift").get<double>());
}

TEST(TransformerTest, TheRealModelMatchesTransformers) {
  EXPECT_LE(Error("smollm2", RealModelFolder()), 1);
}

TEST(TransformerTest, EachArchitectureMatchesTransformers) {
  for (const char* name : {"llama2", "llama3", "mistral", "qwen2", "qwen3"}) {
    EXPECT_LE(Error(name, TinyModel(name)), 1) << name;
  }
}

TEST(TransformerTest, TheToleranceCatchesAWrongRopeScaling) {
  for (const char* patch :
       {R"({"rope_scaling": null})", R"({"rope_scaling": {"factor": 9}})",
        R"({"rope_scaling": {"low_freq_factor": 1.1}})",
        R"({"rope_scaling": {"high_freq_factor": 4.1}})", R"({"rope_theta": 490000})"}) {
    const ModelCopy model("llama3");
    model.Patch("config.json", patch);
    EXPECT_GT(Error("llama3", model.path()), 5) << patch;
  }
}

TEST(TransformerTest, TheToleranceCatchesADroppedBiasOrHeadNorm) {
  EXPECT_GT(Error("qwen2", TinyModel("qwen2"), Fault::kNoQkvBias), 50);
  EXPECT_GT(Error("llama2", TinyModel("llama2"), Fault::kNoOutputBias), 50);
  EXPECT_GT(Error("qwen3", TinyModel("qwen3"), Fault::kNoHeadNorms), 50);
  EXPECT_GT(Error("qwen3", TinyModel("qwen3"), Fault::kSwappedHeadNorms), 50);
}

TEST(TransformerTest, ARandomModelFollowsItsSeedAndHasLogitsOfOrderOne) {
  const ModelShape shape = Must(ReadModelConfig(TinyModel("qwen3"))).shape;
  const auto logits = [&](uint64_t seed) {
    const std::unique_ptr<Device> device = NewCpuDevice();
    const ModelFeatures features{.qkv_bias = true, .output_bias = true, .head_norms = true};
    const auto network = Must(RandomTransformer(shape, features, seed, *device));
    return Logits(*device, *network, {5, 6, 7}, {2}).front();
  };
  const std::vector<float> first = logits(1);
  EXPECT_EQ(logits(1), first);
  EXPECT_NE(logits(2), first);
  const double squares = std::inner_product(first.begin(), first.end(), first.begin(), 0.0);
  EXPECT_NEAR(std::sqrt(squares / shape.vocab), 1, 0.3);
}

}  // namespace
}  // namespace rekindle
