// Loads checkpoints that each format's own tool wrote; see scripts/goldens/quantized.py.
#include <fmt/format.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <future>
#include <nlohmann/json.hpp>
#include <set>

#include "core/base/file.h"
#include "core/base/sha256.h"
#include "engine/check/blocking.h"
#include "engine/check/reference.h"
#include "engine/check/stored_kv.h"
#include "engine/cpu/cpu_device.h"
#include "engine/models/model_config.h"
#include "engine/weights/load_model.h"
#include "tests/engine/weights/test_checkpoint.h"
#include "tests/support/status_matchers.h"

namespace rekindle {
namespace {

struct ToolCheckpoint {
  const char* name;
  // The encoding of each matrix in the program's order, as format/group. A "z" means zero points,
  // and an "r" means reordered inputs.
  const char* encodings;
};

constexpr auto kToolCheckpoints = std::to_array<ToolCheckpoint>({
    {"fp8-block", "- FP8/128 FP8/128 FP8/128 FP8/128 -"},
    {"fp8-block-experts", "- FP8/64 FP8/64 - FP8/64 FP8/64 -"},
    {"fp8-block-fused-experts", "- FP8/32 FP8/32 - FP8/32 FP8/32 -"},
    {"fp8-tensor", "- FP8/128 FP8/128 FP8/128 FP8/192 -"},
    {"modelopt-fp8", "- FP8/128 FP8/128 FP8/128 FP8/192 -"},
    {"modelopt-mixed", "- FP8/128 FP8/128 FP8/128 FP8/128 -"},
    {"ct-w4a16-act-order", "- INT4/32r INT4/32r INT4/32r INT4/32r -"},
    {"ct-fp8", "- FP8/128 FP8/128 FP8/128 FP8/192 -"},
    {"ct-w4a16", "INT4/32 INT4/32 INT4/32 INT4/32 INT4/32 INT4/32"},
    {"ct-w4a16-experts", "- INT4/32z INT4/32z - INT4/32z INT4/32z -"},
    {"ct-mxfp4", "- MXFP4/32 MXFP4/32 MXFP4/32 MXFP4/32 -"},
    {"ct-mixed", "- FP8/64 FP8/128 INT4/64z - - INT4/128 INT8/32 INT4/64 INT8/32"},
    {"awq", "- INT4/64z INT4/64z INT4/64z INT4/64z -"},
    {"awq-experts", "- INT4/32z INT4/32z - INT4/32z INT4/32z -"},
    {"gptq", "- INT4/32z INT8/32 INT4/32z - -"},
    {"gptq-experts", "- INT4/64 INT4/64 - INT4/64 INT4/64 -"},
    {"gptq-experts-act-order", "- INT8/32r INT8/32r - INT4/32r INT4/32r -"},
    {"gptq-v2-act-order", "- INT4/32zr INT4/32zr INT4/32zr INT4/32zr -"},
    {"auto-round", "- INT4/32z INT4/64z INT4/64z INT4/64z INT8/64"},
    {"auto-round-experts", "- INT4/32 INT4/32 - INT4/32 INT4/32"},
    {"ct-w8a8", "- INT8/64 INT8/128 INT8/64 INT8/64 -"},
    {"fp8-block-ue8m0", "- FP8/32 FP8/32 FP8/32 FP8/32 -"},
    {"mxfp4-experts", "- - - - MXFP4/32 MXFP4/32 -"},
});

// Those of the families that keep a window or a state.
constexpr auto kHybridToolCheckpoints = std::to_array<ToolCheckpoint>({
    {"gpt-oss-mxfp4", "- - - - MXFP4/32 MXFP4/32 - - - MXFP4/32 MXFP4/32 -"},
    {"qwen3-5-moe-fp8",
     "- FP8/32 - FP8/32 FP8/32 FP8/32 - FP8/32 FP8/32 "
     "FP8/32 FP8/32 FP8/32 FP8/32 - - FP8/32 FP8/32 -"},
    {"qwen3-5-gptq",
     "- INT4/32z - INT4/32z INT4/32z INT4/32z "
     "INT4/32z INT4/32z INT4/32z INT4/32z INT4/32z -"},
    {"gemma4-w4a16",
     "- INT4/32 INT4/32 INT4/32 INT4/32 - INT4/32 INT4/32 "
     "INT4/32 - INT4/32 INT4/32 - INT4/32 INT4/32"},
    {"nemotron-h-modelopt", "- FP8/64 FP8/128 - - FP8/64 FP8/64 - FP8/64 FP8/32 -"},
});

std::string EncodingsOf(const Program& program) {
  std::vector<std::string> words;
  for (const Weight& weight : program.weights) {
    if (weight.role == WeightRole::kVector) continue;
    const auto [format, group, has_zeros, reorders] = weight.encoding;
    words.push_back(format == WeightFormat::kFloat
                        ? "-"
                        : fmt::format("{}/{}{}{}", FormatName(format), group, has_zeros ? "z" : "",
                                      reorders ? "r" : ""));
  }
  return fmt::format("{}", fmt::join(words, " "));
}

double LargestDifference(std::span<const float> a, std::span<const float> b) {
  EXPECT_EQ(a.size(), b.size());
  double largest = 0;
  for (size_t at = 0; at < std::min(a.size(), b.size()); ++at) {
    largest = std::isfinite(a[at]) ? std::max<double>(largest, std::abs(a[at] - b[at])) : INFINITY;
  }
  return largest;
}

// Rounds each 32 inputs to multiples of a step, as the CPU's packed products may: to 8 bits for
// 4-bit weights, and to a thousandth of their mean magnitude for 8-bit weights.
void RoundLikeCpu(std::span<float> values, bool has_four_bits) {
  for (; !values.empty(); values = values.subspan(32)) {
    float largest = 0;
    float sum = 0;
    for (const float value : values.first(32)) {
      largest = std::max(largest, std::abs(value));
      sum += std::abs(value);
    }
    const float step = has_four_bits ? largest / 127 : sum / 32 / 1023;
    for (float& value : values.first(32)) value = std::rint(value / step) * step;
  }
}

class ToolCheckpointTest : public testing::TestWithParam<ToolCheckpoint> {
 protected:
  // Each step ends at one of the golden positions.
  std::vector<Step> Steps() const {
    const std::vector<Token> tokens = golden_.at("tokens");
    std::vector<Step> steps;
    int start = 0;
    for (const int last : golden_.at("positions")) {
      Slice& slice = steps.emplace_back().slices.emplace_back();
      slice.position = start;
      slice.tokens.assign(tokens.begin() + start, tokens.begin() + last + 1);
      AssignPages(shape_, slice);
      slice.sample.emplace();
      start = last + 1;
    }
    return steps;
  }

  double DistanceFromGolden(const std::vector<std::vector<float>>& logits) const {
    const std::vector<std::vector<float>> expected = golden_.at("logits");
    double distance = 0;
    for (size_t step = 0; step < expected.size(); ++step) {
      distance = std::max(distance, LargestDifference(logits.at(step), expected[step]));
    }
    return distance;
  }

  // Returns how far the CPU's kinds of rounding move the reference's logits.
  double ShiftFromRounding() const {
    const auto device = NewReferenceDevice();
    const Model model = Must(LoadFolder(folder_, *device));
    const bool has_four_bits =
        std::string_view(GetParam().encodings).find("4/") != std::string::npos;
    ReferenceKv kv;
    std::vector<std::vector<float>> logits;
    for (const Step& step : Steps()) {
      ReferenceStep run(model, step, kv, RoundToHalf);
      for (const Op& op : model.program.ops) {
        run.Run(op);
        const ValueId out = ValuesWritten(op).back();
        const ValueKind kind = model.program.values[out].kind;
        if (kind == ValueKind::kOperand) RoundLikeCpu(run.values(out), has_four_bits);
        if (kind == ValueKind::kLogits) logits.push_back(run.values(out));
      }
    }
    return DistanceFromGolden(logits);
  }

  const std::filesystem::path folder_ = QuantizedModel(GetParam().name);
  const CacheShape shape_ = Must(ReadModelConfig(folder_)).program.kv.shape();
  const nlohmann::json golden_ = nlohmann::json::parse(Must(ReadFile(folder_ / "golden.json")));
};

TEST_P(ToolCheckpointTest, StaysPackedAsItsConfigPredicts) {
  RecordingDevice device;
  EXPECT_EQ(EncodingsOf(Must(ReadModelConfig(folder_)).program), GetParam().encodings);
  EXPECT_EQ(EncodingsOf(Must(LoadFolder(folder_, device)).program), GetParam().encodings);
}

// The goldens of these also have a hash of each matrix.
class HashedToolCheckpointTest : public ToolCheckpointTest {};

TEST_P(HashedToolCheckpointTest, HasExactlyTheValuesThatItsToolDecodes) {
  RecordingDevice device;
  ASSERT_TRUE(IsOk(LoadFolder(folder_, device)));
  std::multiset<std::string> expected = golden_.at("matrix_hashes");
  for (const Uploaded& upload : device.uploads) {
    if (upload.weight.role == WeightRole::kVector) continue;
    std::vector<float> values = upload.Values();
    for (float& value : values) value += 0.0F;  // This turns a negative zero into a positive one.
    Sha256 hash;
    hash.Add(std::as_bytes(std::span(values)));
    EXPECT_EQ(expected.erase(hash.FinishHex().substr(0, 16)), 1) << upload.weight.name();
  }
  EXPECT_TRUE(expected.empty());
}

TEST_P(ToolCheckpointTest, GivesTheLogitsOfTransformersOnTheReference) {
  const auto device = NewReferenceDevice();
  EXPECT_LT(DistanceFromGolden(ReferenceLogits(Must(LoadFolder(folder_, *device)), Steps())), 2e-5);
}

// The CPU's error is another sample of the noise that ShiftFromRounding() measures, and its largest
// value may be three times that.
TEST_P(ToolCheckpointTest, GivesTheLogitsOfTransformersOnTheCpu) {
  const auto device = NewCpuDevice();
  const Model model = Must(LoadFolder(folder_, *device));
  const auto backend = Must(device->NewBackend(model, {.blocks = PagesOfSequence(shape_, 64),
                                                       .step_tokens = 64,
                                                       .step_slices = 1,
                                                       .context_tokens = 64}));
  std::vector<std::vector<float>> logits;
  for (const Step& step : Steps()) {
    std::promise<Status> promise;
    std::future<Status> result = promise.get_future();
    backend->Run(step, [done = std::move(promise)](const auto& drawn) mutable {
      done.set_value(drawn.status());
    });
    ASSERT_TRUE(IsOk(result.get()));
    logits.push_back(backend->ReadLogits());
  }
  const double shift = ShiftFromRounding();
  EXPECT_LT(shift, 0.1) << "the logits are of order one, so this tolerance would hide faults";
  EXPECT_LT(DistanceFromGolden(logits), 3 * shift);
}

std::string NameOfCase(const testing::TestParamInfo<ToolCheckpoint>& test) {
  std::string name = test.param.name;
  std::ranges::replace(name, '-', '_');
  return name;
}

INSTANTIATE_TEST_SUITE_P(Formats, ToolCheckpointTest, testing::ValuesIn(kToolCheckpoints),
                         NameOfCase);
INSTANTIATE_TEST_SUITE_P(Formats, HashedToolCheckpointTest, testing::ValuesIn(kToolCheckpoints),
                         NameOfCase);
INSTANTIATE_TEST_SUITE_P(Hybrids, ToolCheckpointTest, testing::ValuesIn(kHybridToolCheckpoints),
                         NameOfCase);

TEST(ReadEmbeddingsTest, DecodesAPackedTable) {
  const std::filesystem::path folder = QuantizedModel("ct-w4a16");
  const ModelConfig config = Must(ReadModelConfig(folder));
  std::vector<float> table;
  EXPECT_TRUE(IsOk(ReadEmbeddings(
      config.program, config.quantization, Must(OpenWeights(folder)),
      [&](std::span<const float> row) { table.insert(table.end(), row.begin(), row.end()); })));
  EXPECT_EQ(table, Must(LoadValues(folder)).at("model.embed_tokens.weight"));
}

}  // namespace
}  // namespace rekindle
