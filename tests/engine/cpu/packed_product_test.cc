// Tests the products with packed weights directly, on every set of instructions of this machine.
#include <gtest/gtest.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <limits>
#include <numeric>
#include <random>
#include <vector>

#include "engine/cpu/packed/quantized_kernels.h"
#include "engine/cpu/simd_kernels.h"
#include "engine/weights/load_model.h"
#include "engine/weights/weight_values.h"

namespace rekindle::cpu {
namespace {

using Table = std::vector<std::vector<float>>;

struct PackedCase {
  const char* name;
  Encoding encoding;
  uint64_t seed;  // An odd one gives F16 scales.
};

constexpr int kPackedDepth = 192;
constexpr PackedCase kPackedCases[] = {
    {"Int4", {WeightFormat::kInt4, 32}, 2},
    {"Int4WholeRows", {WeightFormat::kInt4, kPackedDepth}, 3},
    {"Int4Zeros", {WeightFormat::kInt4, 32, true}, 4},
    {"Int4ZerosReordered", {WeightFormat::kInt4, 96, true, true}, 5},
    {"Mxfp4", {WeightFormat::kMxfp4, 32}, 6},
    {"Int8", {WeightFormat::kInt8, 64}, 8},
    {"Int8Reordered", {WeightFormat::kInt8, 64, false, true}, 7},
    {"Int8WholeRows", {WeightFormat::kInt8, kPackedDepth}, 9},
    {"Fp8ShortLastGroup", {WeightFormat::kFp8, 128}, 10},
    {"Fp8WholeRows", {WeightFormat::kFp8, kPackedDepth}, 11}};

Table RandomInputs(int rows) {
  std::mt19937 random(rows);
  std::normal_distribution<float> normal;
  Table inputs(rows, std::vector<float>(kPackedDepth));
  for (std::vector<float>& row : inputs) {
    for (float& input : row) input = normal(random);
    if (random() % 2 == 0) row[random() % kPackedDepth] *= 300;  // An outlier.
  }
  return inputs;
}

bool SameBits(const std::vector<float>& a, const std::vector<float>& b) {
  return a.size() == b.size() && std::memcmp(a.data(), b.data(), a.size() * sizeof(float)) == 0;
}

// A result in double precision, and the most that the documented rounding may change it by.
struct Bounded {
  double value = 0;
  double error = 0;
};

class PackedProductTest : public testing::TestWithParam<PackedCase> {
 protected:
  static constexpr float kUnwritten = -12345;

  void Draw(int rows, WeightRole role = WeightRole::kMatrix, int experts = 0) {
    weight_ = {role, experts, rows, kPackedDepth, GetParam().encoding, {{"matrix", rows}}};
    data_ = RandomWeightData(weight_, GetParam().seed);
    Pack();
  }

  void Pack() {
    const Status status = CheckWeightData(weight_, data_);
    ASSERT_TRUE(status.ok()) << status;
    matrix_ = PackQuantized(weight_, data_, arena_).value();
    decoded_.assign(weight_.total_rows(), std::vector<float>(kPackedDepth));
    for (int row = 0; row < weight_.total_rows(); ++row) {
      DecodeRow(weight_, data_, row, decoded_[row]);
    }
  }

  WeightFormat format() const { return weight_.encoding.format; }
  bool has_byte_codes() const {
    return format() == WeightFormat::kFp8 || format() == WeightFormat::kInt8;
  }

  int InputOfColumn(int expert, int stored) const {
    return data_.input_order.empty() ? stored : data_.input_order[expert * kPackedDepth + stored];
  }

  // Sets every scale to about 2^exponent, or as near to it as the scale's type allows.
  void SetScales(int exponent) {
    const auto fill = [&](auto scale) {
      for (size_t i = 0; i < data_.scales.size(); i += sizeof(scale)) {
        std::memcpy(&data_.scales[i], &scale, sizeof(scale));
      }
    };
    const float scale = std::ldexp(-1.25F, exponent);
    if (format() == WeightFormat::kFp8) return fill(scale);
    if (format() == WeightFormat::kMxfp4) return fill(static_cast<uint8_t>(exponent + 127));
    if (data_.type == ElementType::kF16) return fill(uint16_t(exponent < 0 ? 0x8003 : 0x7bff));
    fill(static_cast<uint16_t>(std::bit_cast<uint32_t>(scale) >> 16));
  }

  // Runs `task` and returns all rows of its output. By default it has all rows and all columns.
  Table Multiply(const QuantizedKernels& kernels, const Table& inputs, QuantizedTask task = {},
                 bool tiled = true) {
    const int rows = static_cast<int>(inputs.size());
    const auto allocate = [&](size_t row_bytes) {
      return buffers_.emplace_back(arena_.Allocate(RoundUp(rows, kTileRows) * row_bytes).value())
          .get();
    };
    const auto new_rows = [&](int width) {
      return Rows{reinterpret_cast<float*>(allocate(width * sizeof(float))), width, tiled};
    };
    const Rows in = new_rows(kPackedDepth);
    std::byte* prepared = allocate(MaxPreparedRowBytes(kPackedDepth));
    for (int row = 0; row < rows; ++row) {
      for (int i = 0; i < kPackedDepth; ++i) in.Row(row)[in.Offset(i)] = inputs[row][i];
      kernels.prepare(*matrix_, task.expert, in, row, prepared + row * PreparedRowBytes(*matrix_));
    }
    task.matrix = matrix_.get();
    task.in = prepared;
    task.out = new_rows(matrix_->columns / (matrix_->gated ? 2 : 1));
    std::fill_n(task.out.data, RoundUp(rows, kTileRows) * task.out.width, kUnwritten);
    if (task.rows == 0) task.rows = rows;
    if (task.columns == 0) task.columns = matrix_->columns;
    kernels.multiply(task);

    Table out(rows, std::vector<float>(task.out.width));
    for (int row = 0; row < rows; ++row) {
      for (int i = 0; i < task.out.width; ++i) out[row][i] = task.out.Row(row)[task.out.Offset(i)];
    }
    return out;
  }

  // If `rounds_inputs` is false, the inputs must be such that rounding leaves them as they are.
  Bounded Expected(const std::vector<float>& inputs, int row, bool rounds_inputs = true) const {
    const std::vector<float>& weights = decoded_[row];
    const int group = weight_.encoding.group_columns;
    Bounded sum;
    double largest_weight = 0;
    for (int first = 0; first < kPackedDepth; first += 32) {
      if (format() == WeightFormat::kFp8 && first % group == 0) {
        largest_weight = 0;
        for (int i = first; i < std::min(first + group, kPackedDepth); ++i) {
          largest_weight = std::max<double>(largest_weight, std::abs(weights[i]));
        }
      }
      double largest_input = 0, total_input = 0, total_weight = 0;
      for (int stored = first; stored < first + 32; ++stored) {
        const int i = InputOfColumn(row / weight_.rows, stored);
        const double product = double{inputs[i]} * weights[i];
        sum.value += product;
        sum.error += std::abs(product) * 0x1p-20;
        largest_input = std::max<double>(largest_input, std::abs(inputs[i]));
        total_input += std::abs(inputs[i]);
        total_weight += std::abs(weights[i]);
      }
      const double input_error = has_byte_codes() ? total_input / 32 / 2046 : largest_input / 254;
      if (rounds_inputs) sum.error += input_error * total_weight;
      sum.error += largest_weight * 0x1p-14 * total_input;
    }
    return sum;
  }

  void ExpectProducts(const Table& inputs, bool rounds_inputs = true) {
    for (const QuantizedKernels& kernels : SupportedQuantizedKernels()) {
      const Table out = Multiply(kernels, inputs);
      for (size_t row = 0; row < inputs.size(); ++row) {
        for (int column = 0; column < matrix_->columns; ++column) {
          const Bounded expected =
              column < weight_.rows ? Expected(inputs[row], column, rounds_inputs) : Bounded{};
          ASSERT_NEAR(out[row][column], expected.value, expected.error)
              << kernels.name << ", row " << row << ", column " << column;
        }
      }
    }
  }

  void ExpectExactColumns() {
    std::vector<float> values(kPackedDepth);
    for (int column = 0; column < weight_.rows; ++column) {
      matrix_->ReadColumn(column, values.data());
      ASSERT_EQ(values, decoded_[column]) << "column " << column;
    }
  }

  // Returns inputs that rounding leaves as they are: integers, where each block has a largest
  // magnitude of 127, or a mean magnitude of 1,023.
  Table ExactInputs(int rows, int expert = 0) const {
    std::mt19937 random(1);
    Table inputs(rows, std::vector<float>(kPackedDepth));
    for (std::vector<float>& row : inputs) {
      for (int stored = 0; stored < kPackedDepth; stored += 2) {
        const int change = static_cast<int>(random() % 128);
        const int magnitudes[] = {has_byte_codes() ? 1023 + 8 * change : 127,
                                  has_byte_codes() ? 1023 - 8 * change : change};
        for (int i = 0; i < 2; ++i) {
          row[InputOfColumn(expert, stored + i)] =
              static_cast<float>(random() % 2 == 0 ? magnitudes[i] : -magnitudes[i]);
        }
      }
    }
    return inputs;
  }

  Arena arena_;
  std::vector<std::shared_ptr<std::byte>> buffers_;
  Weight weight_;
  WeightData data_;
  Table decoded_;
  std::unique_ptr<QuantizedMatrix> matrix_;
};

TEST_P(PackedProductTest, KeepsEveryValueInItsPackedSize) {
  Draw(64);
  ExpectExactColumns();
  EXPECT_EQ(matrix_->size_bytes, data_.values.size() + data_.scales.size() + data_.zeros.size());
}

TEST_P(PackedProductTest, StaysWithinTheRoundingOfItsInputs) {
  Draw(45);
  ExpectProducts(RandomInputs(5));
}

TEST_P(PackedProductTest, MultipliesEveryCodeAndZeroPoint) {
  Draw(33);
  for (size_t i = 0; i < data_.values.size(); ++i) {
    const auto code = static_cast<uint8_t>(i * 7 + i / 256);
    const bool is_nan = format() == WeightFormat::kFp8 && code % 128 == 127;
    data_.values[i] = std::byte(is_nan ? code - 1 : code);
  }
  for (size_t i = 0; i < data_.zeros.size(); ++i) data_.zeros[i] = i % 16;
  Pack();
  ExpectExactColumns();
  ExpectProducts(ExactInputs(5), false);
}

// Row i repeats one code. For FP8, that includes groups with only subnormal codes.
TEST_P(PackedProductTest, DoesNotOverflowOrVanishOnConstantRows) {
  constexpr uint8_t kCodes[] = {0x00, 0x01, 0x07, 0x77, 0x7e, 0x80, 0x83, 0x88, 0xfe, 0xff};
  Draw(std::size(kCodes));
  for (size_t i = 0; i < data_.values.size(); ++i) {
    const uint8_t code = kCodes[i * std::size(kCodes) / data_.values.size()];
    data_.values[i] = std::byte(format() == WeightFormat::kFp8 && code == 0xff ? 0xf7 : code);
  }
  Pack();
  ExpectExactColumns();
  Table inputs(3, std::vector<float>(kPackedDepth));
  std::ranges::fill(inputs[0], 3.0F);
  std::ranges::fill(inputs[1], -3.0F);
  inputs[2][40] = 3;
  ExpectProducts(inputs, false);
}

TEST_P(PackedProductTest, TakesExtremeScales) {
  Draw(5);
  for (const int exponent : {-127, -120, 100}) {
    SetScales(exponent);
    Pack();
    ExpectExactColumns();
    Table inputs = RandomInputs(2);
    for (std::vector<float>& row : inputs) {
      for (float& input : row) input = std::ldexp(input, exponent < 0 ? 80 : -80);
    }
    ExpectProducts(inputs);
  }
}

TEST_P(PackedProductTest, ConfinesZeroTinyAndNonFiniteInputsToTheirRows) {
  Draw(32);
  const Table usual = RandomInputs(6);
  Table inputs = usual;
  std::ranges::fill(inputs[0], 0.0F);
  std::ranges::fill(inputs[1], std::numeric_limits<float>::denorm_min());
  inputs[2][33] = std::numeric_limits<float>::quiet_NaN();
  inputs[4][191] = -std::numeric_limits<float>::infinity();
  for (const QuantizedKernels& kernels : SupportedQuantizedKernels()) {
    SCOPED_TRACE(kernels.name);
    const Table out = Multiply(kernels, inputs);
    for (int column = 0; column < 32; ++column) {
      EXPECT_EQ(out[0][column], 0);
      EXPECT_NEAR(out[1][column], 0, 1e-30);
      EXPECT_TRUE(std::isnan(out[2][column]) && std::isnan(out[4][column]));
    }
    const Table expected = Multiply(kernels, usual);
    EXPECT_TRUE(SameBits(out[3], expected[3]) && SameBits(out[5], expected[5]));
  }
}

TEST_P(PackedProductTest, AppliesTheScaleAndThenTheBias) {
  Draw(64);
  const Table inputs = RandomInputs(2);
  std::vector<float> bias(64);
  std::iota(bias.begin(), bias.end(), -20.0F);
  for (const QuantizedKernels& kernels : SupportedQuantizedKernels()) {
    Table expected = Multiply(kernels, inputs);
    for (std::vector<float>& row : expected) {
      for (int i = 0; i < 64; ++i) row[i] = i < 32 ? kUnwritten : row[i] * 0.3F + bias[i];
    }
    const QuantizedTask task = {
        .epilogue = {.bias = bias.data(), .scale = 0.3F}, .first_column = 32, .columns = 32};
    EXPECT_EQ(Multiply(kernels, inputs, task, false), expected) << kernels.name;
  }
}

TEST_P(PackedProductTest, GatesOneExpertsRows) {
  constexpr int kHalf = 21;
  Draw(2 * kHalf, WeightRole::kGateUp, 3);
  const Table inputs = ExactInputs(3, 2);
  for (const QuantizedKernels& kernels : SupportedQuantizedKernels()) {
    const Table out = Multiply(kernels, inputs, {.expert = 2});
    for (size_t row = 0; row < inputs.size(); ++row) {
      for (int i = 0; i < kHalf; ++i) {
        const Bounded gate = Expected(inputs[row], 4 * kHalf + i, false);
        const Bounded up = Expected(inputs[row], 5 * kHalf + i, false);
        const double silu = gate.value / (1 + std::exp(-gate.value));
        // The slope of SiLU is below 1.1.
        const double error = 1.1 * gate.error * (std::abs(up.value) + up.error) +
                             std::abs(silu) * (up.error + std::abs(up.value) * 1e-5);
        ASSERT_NEAR(out[row][i], silu * up.value, error) << kernels.name << ", result " << i;
      }
      for (size_t i = kHalf; i < out[row].size(); ++i) EXPECT_EQ(out[row][i], 0);
    }
  }
}

TEST_P(PackedProductTest, GivesARowTheSameBitsInAnyTask) {
  constexpr int kRows = 71;
  Draw(64);
  const Table inputs = RandomInputs(kRows);
  std::vector<int32_t> from(kRows);
  for (int i = 0; i < kRows; ++i) from[i] = i * 5 % kRows;
  for (const QuantizedKernels& kernels : SupportedQuantizedKernels()) {
    const Table whole = Multiply(kernels, inputs);
    for (const int rows : {1, 2, 3, 4, 7, 33}) {
      const Table part =
          Multiply(kernels, inputs, {.in_rows = from.data(), .first_row = 5, .rows = rows});
      for (int i = 0; i < kRows; ++i) {
        const bool is_written = i >= 5 && i < 5 + rows;
        ASSERT_TRUE(SameBits(part[i], is_written ? whole[from[i]] : std::vector(64, kUnwritten)))
            << kernels.name << ", row " << i << " of a task of " << rows;
      }
    }
  }
}

// Machines with the same target share cached KV, whether or not they have VNNI.
TEST_P(PackedProductTest, GivesTheSameBitsWithAllKernelsOfATarget) {
  Draw(64);
  const Table inputs = RandomInputs(7);
  for (const SimdKernels& simd : SupportedSimd()) {
    const Table fastest = Multiply(QuantizedKernelsFor(simd.name), inputs);
    for (const QuantizedKernels& kernels : SupportedQuantizedKernels()) {
      if (kernels.target != simd.name) continue;
      EXPECT_TRUE(std::ranges::equal(Multiply(kernels, inputs), fastest, SameBits)) << kernels.name;
    }
  }
}

INSTANTIATE_TEST_SUITE_P(Encodings, PackedProductTest, testing::ValuesIn(kPackedCases),
                         [](const auto& info) { return info.param.name; });

}  // namespace
}  // namespace rekindle::cpu
