#include "engine/weights/quantizer.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>
#include <map>
#include <numeric>
#include <random>
#include <vector>

#include "engine/bf16.h"
#include "engine/models/example_program.h"
#include "engine/weights/weight_values.h"
#include "tests/engine/weights/test_checkpoint.h"
#include "tests/support/status_matchers.h"

namespace rekindle {
namespace {

// Returns bell-shaped values that BF16 holds exactly, and that are the same on every machine.
std::vector<float> BellValues(const Weight& weight, uint32_t seed = 1) {
  std::mt19937 random(seed);
  std::vector<float> values(weight.elements());
  for (float& value : values) {
    int sum = -510;
    for (uint32_t bits = random(), i = 0; i < 4; ++i) sum += static_cast<int>(bits >> 8 * i & 255);
    value = FloatFromBf16(Bf16FromFloat(static_cast<float>(sum) / 8192));
  }
  return values;
}

template <typename T>
WeightData ElementsAs(ElementType type, const std::vector<T>& elements) {
  const auto bytes = std::as_bytes(std::span(elements));
  return {.type = type, .values = {bytes.begin(), bytes.end()}};
}

// Neither the rows nor the columns fill the quantiser's last tile or FP8's last group.
Weight RaggedWeight(WeightRole role, QuantizeTo target) {
  Weight weight = {.role = role, .experts = 3, .rows = 37, .columns = 160};
  weight.parts = {{"first.weight", 20}, {"second.weight", 17}};
  weight.encoding = EncodingOnLoad(weight, target);
  return weight;
}

std::vector<Weight> WeightOfEachPackedFormat() {
  return {RaggedWeight(WeightRole::kMatrix, QuantizeTo::kFp8),
          RaggedWeight(WeightRole::kLogits, QuantizeTo::kFp8),
          RaggedWeight(WeightRole::kMatrix, QuantizeTo::kInt4)};
}

StatusOr<WeightData> PackAlone(const Weight& weight, const std::vector<float>& values) {
  return Quantizer(Program{}).Quantize(0, weight, ElementsAs(ElementType::kF32, values));
}

std::vector<float> RoundTrip(const Weight& weight, const std::vector<float>& values) {
  const WeightData packed = Must(PackAlone(weight, values));
  EXPECT_TRUE(IsOk(CheckWeightData(weight, packed)));
  return Uploaded{weight, packed}.Values();
}

// Compares every `stride`th value, and returns the error's root mean square over the values'.
double RelativeRms(const std::vector<float>& got, const std::vector<float>& wanted,
                   size_t stride = 1) {
  double errors = 0, squares = 0;
  for (size_t i = 0; i < wanted.size(); i += stride) {
    errors += std::pow(double{got[i]} - wanted[i], 2);
    squares += std::pow(wanted[i], 2);
  }
  return std::sqrt(errors / squares);
}

// Rounds with no search: each group's value of the largest magnitude gets the code `extreme`.
std::vector<float> RoundPlainly(const Weight& weight, std::vector<float> values, float extreme,
                                const std::vector<float>& codes) {
  const int group = weight.encoding.group_columns;
  for (int64_t first = 0, size = 0; first < weight.elements(); first += size) {
    size = std::min<int64_t>(group, weight.columns - first % weight.columns);
    const std::span<float> part = std::span(values).subspan(first, size);
    const float scale = std::ranges::max(part, {}, [](float x) { return std::abs(x); }) / extreme;
    for (float& value : part) {
      const auto distance = [&](float code) { return std::abs(code * scale - value); };
      value = scale * std::ranges::min(codes, {}, distance);
    }
  }
  return values;
}

TEST(QuantizerTest, ChoosesAnEncodingFromTheRoleAndTheWidth) {
  using enum WeightRole;
  using enum WeightFormat;
  const auto encoding = [](WeightRole role, int columns, QuantizeTo target) {
    return EncodingOnLoad({.role = role, .rows = 8, .columns = columns}, target);
  };
  EXPECT_EQ(encoding(kMatrix, 576, QuantizeTo::kInt4), (Encoding{kInt4, 32}));
  EXPECT_EQ(encoding(kGateUp, 576, QuantizeTo::kFp8), (Encoding{kFp8, 128}));
  EXPECT_EQ(encoding(kMatrix, 96, QuantizeTo::kFp8), (Encoding{kFp8, 96}));
  for (const QuantizeTo target : {QuantizeTo::kFp8, QuantizeTo::kInt4}) {
    EXPECT_EQ(encoding(kEmbedding, 1024, target), (Encoding{kInt8, 128}));
    EXPECT_EQ(encoding(kLogits, 576, target), (Encoding{kInt8, 64}));
    EXPECT_EQ(encoding(kRouter, 1024, target), Encoding{});
    EXPECT_EQ(encoding(kVector, 1024, target), Encoding{});
    EXPECT_EQ(encoding(kMatrix, 48, target), Encoding{});
  }
  const Weight int4 = RaggedWeight(kMatrix, QuantizeTo::kInt4);
  EXPECT_EQ(8.0 * WeightBytes(int4) / int4.elements(), 4.5);
}

TEST(QuantizerTest, TheSearchBeatsPlainRoundingToInt4) {
  const Weight weight = RaggedWeight(WeightRole::kMatrix, QuantizeTo::kInt4);
  const std::vector<float> values = BellValues(weight);
  std::vector<float> codes(16);
  std::iota(codes.begin(), codes.end(), -8);
  EXPECT_LT(RelativeRms(RoundTrip(weight, values), values),
            0.97 * RelativeRms(RoundPlainly(weight, values, -8, codes), values));
}

TEST(QuantizerTest, TheSearchBeatsPlainRoundingToFp8) {
  const Weight weight = RaggedWeight(WeightRole::kMatrix, QuantizeTo::kFp8);
  const std::vector<float> values = BellValues(weight);
  std::vector<float> codes;
  for (int code = 0; code < 256; ++code) {
    if (code % 128 != 127) codes.push_back(FloatFromE4m3(code));
  }
  EXPECT_LT(RelativeRms(RoundTrip(weight, values), values),
            0.9 * RelativeRms(RoundPlainly(weight, values, 448, codes), values));
}

TEST(QuantizerTest, ValuesThatAreCodesSurvive) {
  const Weight weight = RaggedWeight(WeightRole::kMatrix, QuantizeTo::kFp8);
  std::vector<float> values(weight.elements());
  for (size_t i = 0; i < values.size(); ++i) {
    // Every group holds the largest code, and the others run through all that are finite.
    values[i] = FloatFromE4m3(i % 32 == 0 ? 126 : i % 127 + i % 2 * 128);
  }
  const std::vector<float> got = RoundTrip(weight, values);
  for (size_t i = 0; i < values.size(); ++i) {
    ASSERT_NEAR(got[i], values[i], 1e-5 * std::abs(values[i])) << i;
  }
}

TEST(QuantizerTest, TheErrorIsTheSameAtAnyMagnitude) {
  const std::map<WeightFormat, double> limits = {
      {WeightFormat::kFp8, 0.025}, {WeightFormat::kInt8, 0.006}, {WeightFormat::kInt4, 0.085}};
  for (const Weight& weight : WeightOfEachPackedFormat()) {
    for (const float size : {0x1p-80F, 1.0F, 0x1p120F}) {
      std::vector<float> values = BellValues(weight);
      for (float& value : values) value *= size;
      EXPECT_LT(RelativeRms(RoundTrip(weight, values), values), limits.at(weight.encoding.format));
    }
    const std::vector<float> zeros(weight.elements());
    EXPECT_EQ(RoundTrip(weight, zeros), zeros);
    EXPECT_EQ(RoundTrip(weight, std::vector(zeros.size(), 1e-40F)), zeros);
  }
}

TEST(QuantizerTest, ReadsEachElementType) {
  const Weight weight = RaggedWeight(WeightRole::kMatrix, QuantizeTo::kInt4);
  const std::vector<float> values = BellValues(weight);
  std::vector<uint16_t> bf16, f16;
  for (const float value : values) {
    bf16.push_back(Bf16FromFloat(value));
    const auto magnitude = std::bit_cast<uint32_t>(std::abs(value) * 0x1p-112F) >> 13;
    f16.push_back(magnitude | (value < 0 ? 0x8000 : 0));
  }
  for (const WeightData& floats :
       {ElementsAs(ElementType::kBf16, bf16), ElementsAs(ElementType::kF16, f16)}) {
    const Uploaded packed = {weight, Must(Quantizer(Program{}).Quantize(0, weight, floats))};
    EXPECT_EQ(packed.Values(), RoundTrip(weight, values));
  }
}

TEST(QuantizerTest, NamesAValueThatIsNotFinite) {
  for (const Weight& weight : WeightOfEachPackedFormat()) {
    for (const float bad : {std::nanf(""), -std::numeric_limits<float>::infinity()}) {
      std::vector<float> values = BellValues(weight);
      values[(2 * 37 + 25) * 160 + 140] = bad;
      EXPECT_TRUE(FailsWith(PackAlone(weight, values),
                            fmt::format("second.weight holds {} in row 5 of expert 2", bad)));
    }
  }
}

// A model with a router, experts and a shared MLP. Every kSmallStride-th column of its matrices is
// small, as training leaves the columns that meet large inputs.
class SmallColumnsTest : public testing::Test {
 protected:
  static constexpr int kSmallStride = 32;

  SmallColumnsTest() {
    for (const Weight& weight : program_.weights) {
      std::vector<float>& values = floats_.emplace_back(BellValues(weight, floats_.size()));
      for (size_t i = 0; i < values.size(); ++i) {
        if (weight.role == WeightRole::kVector) {
          values[i] = FloatFromBf16(Bf16FromFloat(values[i] + 1));
        } else if (i % kSmallStride == 0) {
          values[i] /= 4;
        }
      }
    }
  }

  std::vector<Uploaded> PackAll(QuantizeTo target, bool largest_first = true) const {
    std::vector<WeightId> order(floats_.size());
    std::iota(order.begin(), order.end(), 0);
    if (largest_first) {
      std::ranges::stable_sort(order, std::greater(), [&](int id) { return floats_[id].size(); });
    }
    Quantizer quantizer(program_);
    std::vector<Uploaded> packed(order.size());
    for (const WeightId id : order) {
      Weight& weight = packed[id].weight = program_.weights[id];
      weight.encoding = EncodingOnLoad(weight, target);
      std::vector<uint16_t> bits(floats_[id].size());
      std::ranges::transform(floats_[id], bits.begin(), Bf16FromFloat);
      packed[id].data = Must(quantizer.Quantize(id, weight, ElementsAs(ElementType::kBf16, bits)));
    }
    return packed;
  }

  // For each matrix that follows a norm, this returns the error of their product: that in the small
  // columns first, and then that in all.
  std::map<WeightId, std::pair<double, double>> Errors(const std::vector<Uploaded>& packed) const {
    const auto times = [](std::vector<float> matrix, const std::vector<float>& scale) {
      for (size_t i = 0; i < matrix.size(); ++i) matrix[i] *= scale[i % scale.size()];
      return matrix;
    };
    std::map<WeightId, std::pair<double, double>> errors;
    WeightId norm = 0;
    for (const Op& op : program_.ops) {
      if (const auto* each = std::get_if<op::Norm>(&op)) norm = each->scale;
      for (const WeightId id : WeightsRead(op)) {
        // Only the matrices that follow a norm are as wide as the residual.
        const Weight& weight = program_.weights[id];
        if (weight.columns != 96 || weight.rows == 1 || weight.role == WeightRole::kEmbedding)
          continue;
        const std::vector<float> got = times(packed[id].Values(), packed[norm].Values());
        const std::vector<float> wanted = times(floats_[id], floats_[norm]);
        errors[id] = {RelativeRms(got, wanted, kSmallStride), RelativeRms(got, wanted)};
      }
    }
    EXPECT_EQ(errors.size(), 2 * 4 + 1);
    return errors;
  }

  const Program program_ = ExampleProgram({.layers = 2,
                                           .hidden = 96,
                                           .intermediate = 64,
                                           .heads = 2,
                                           .kv_heads = 1,
                                           .head_size = 64,
                                           .vocab = 50,
                                           .experts = 4,
                                           .chosen_experts = 2,
                                           .expert_width = 32});
  std::vector<std::vector<float>> floats_;
};

TEST_F(SmallColumnsTest, AreRoundedAsFinelyAsTheOthers) {
  for (const auto& [id, errors] : Errors(PackAll(QuantizeTo::kInt4))) {
    SCOPED_TRACE(program_.weights[id].name());
    const bool is_router = program_.weights[id].role == WeightRole::kRouter;
    EXPECT_LT(errors.first, is_router ? 1e-6 : 0.085);
    EXPECT_LT(errors.second, is_router ? 1e-6 : 0.085);
  }
}

TEST_F(SmallColumnsTest, AreRoundedCoarselyButRightlyIfTheNormsComeFirst) {
  for (const auto& [id, errors] : Errors(PackAll(QuantizeTo::kInt4, /*largest_first=*/false))) {
    SCOPED_TRACE(program_.weights[id].name());
    if (program_.weights[id].role == WeightRole::kGateUp) {
      EXPECT_GT(errors.first, 0.2);
    }
    EXPECT_LT(errors.second, 0.085);
  }
}

}  // namespace
}  // namespace rekindle
