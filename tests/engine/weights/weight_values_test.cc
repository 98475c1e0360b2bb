#include "engine/weights/weight_values.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <functional>

#include "engine/tensor_elements.h"
#include "engine/weights/load_model.h"
#include "tests/engine/weights/test_checkpoint.h"
#include "tests/support/status_matchers.h"

namespace rekindle {
namespace {

Weight MatrixIn(const Encoding& encoding, int experts = 0) {
  return {
      .experts = experts, .rows = 40, .columns = 192, .encoding = encoding, .parts = {{"w", 40}}};
}

TEST(WeightValuesTest, CodesHaveTheValuesOfTheirStandards) {
  const std::vector<std::pair<uint8_t, float>> e4m3 = {
      {0x00, 0}, {0x01, 0x1p-9F}, {0x07, 0x7p-9F}, {0x08, 0x1p-6F}, {0x38, 1}, {0xfe, -448}};
  for (const auto& [code, value] : e4m3) EXPECT_EQ(FloatFromE4m3(code), value);
  const std::vector<std::pair<uint8_t, float>> e2m1 = {{1, 0.5F}, {5, 3}, {15, -6}};
  for (const auto& [code, value] : e2m1) EXPECT_EQ(FloatFromE2m1(code), value);
}

TEST(WeightValuesTest, RandomWeightsAreValidAndKeepTheScaleOfTheirInputs) {
  using enum WeightFormat;
  for (const Encoding& encoding : std::vector<Encoding>{
           {}, {kFp8, 128}, {kInt8, 64}, {kInt4, 32}, {kInt4, 96, true, true}, {kMxfp4, 32}}) {
    for (const uint64_t seed : {0, 1}) {
      const Weight weight = MatrixIn(encoding, 2);
      const Uploaded random = {weight, RandomWeightData(weight, seed)};
      ASSERT_TRUE(IsOk(CheckWeightData(weight, random.data)));
      const std::vector<float> values = random.Values();
      double squares = 0;
      for (const float value : values) squares += value * value;
      EXPECT_NEAR(squares / weight.total_rows(), 1, 0.35) << FormatName(encoding.format);
      EXPECT_FALSE(std::equal(values.begin(), values.begin() + std::ssize(values) / 2,
                              values.begin() + std::ssize(values) / 2));
      EXPECT_EQ(std::ranges::is_sorted(random.data.input_order), !encoding.reorders_inputs);
    }
  }
}

TEST(WeightValuesTest, EachExpertHasItsOwnInputOrder) {
  const Weight weight = MatrixIn({WeightFormat::kInt8, 64, false, true}, 2);
  WeightData data = RandomWeightData(weight, 0);
  const std::span order(data.input_order);
  EXPECT_EQ(WeightBytes(weight), data.values.size() + data.scales.size() + order.size_bytes());
  EXPECT_FALSE(std::ranges::equal(order.first(weight.columns), order.last(weight.columns)));
  order.back() = order[weight.columns];
  EXPECT_TRUE(FailsWith(CheckWeightData(weight, data), "each input once"));
}

TEST(WeightValuesTest, NamesWhatIsOutOfRange) {
  using enum WeightFormat;
  struct Damage {
    Encoding encoding;
    std::function<void(WeightData&)> apply;
    const char* message;
  };
  const std::vector<Damage> cases = {
      {{}, [](WeightData& data) { data.values.pop_back(); }, "w has data of the wrong size"},
      {{kFp8, 64}, [](WeightData& data) { data.values.back() = std::byte{0xff}; }, "is NaN"},
      {{kFp8, 64}, [](WeightData& data) { data.type = ElementType::kF16; }, "wrong type"},
      {{kInt8, 64},
       [](WeightData& data) { std::ranges::fill(data.scales, std::byte{0xff}); },
       "not finite"},
      {{kMxfp4, 32}, [](WeightData& data) { data.scales.back() = std::byte{0xff}; }, "not finite"},
      {{kInt4, 64, true}, [](WeightData& data) { data.zeros.back() = 16; }, "above 15"},
      {{kInt4, 64, false, true},
       [](WeightData& data) { data.input_order[0] = data.input_order[1]; },
       "each input once"},
  };
  for (const auto& [encoding, apply, message] : cases) {
    WeightData data = RandomWeightData(MatrixIn(encoding), 0);
    apply(data);
    EXPECT_TRUE(FailsWith(CheckWeightData(MatrixIn(encoding), data), message));
  }
  EXPECT_TRUE(FailsWith(CheckEncoding(MatrixIn({kInt4, 128})), "does not divide"));
  EXPECT_TRUE(FailsWith(CheckEncoding(MatrixIn({kInt4, 0})), "does not divide"));
  EXPECT_TRUE(FailsWith(CheckEncoding(MatrixIn({kInt4, 16})), "needs multiples of 32"));
  EXPECT_TRUE(FailsWith(CheckEncoding(MatrixIn({kFp8, 32, false, true})), "cannot have"));
}

TEST(WeightValuesTest, FindsANumberThatIsNotFiniteAnywhere) {
  for (const ElementType type : {ElementType::kBf16, ElementType::kF16, ElementType::kF32}) {
    const float largest = type == ElementType::kF16 ? 65504 : 3.38e38F;
    for (int index = 0; index < 11; ++index) {
      for (const float value : {largest, -largest, 0.0F, INFINITY, -INFINITY, NAN}) {
        std::vector<std::byte> numbers(11 * ElementBytes(type));
        WriteFloat(type, numbers.data(), index, value);
        EXPECT_EQ(AreFinite(type, numbers), std::isfinite(value)) << value << " at " << index;
      }
    }
  }
}

}  // namespace
}  // namespace rekindle
