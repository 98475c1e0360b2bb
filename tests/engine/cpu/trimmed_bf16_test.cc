// Checks that trimming a BF16 matrix saves memory, and changes no bit of a weight or a product.
#include <bit>

#include "engine/bf16.h"
#include "engine/cpu/cpu_weight.h"
#include "engine/cpu/simd_kernels.h"
#include "tests/engine/cpu/harness.h"

namespace rekindle::cpu {
namespace {

class TrimmedBf16Test : public testing::Test {
 protected:
  // The weights have heavier tails than a normal distribution, as trained ones do.
  void Draw(const Weight& weight, float deviation = 0.02F) {
    weight_ = weight;
    bits_.resize(weight.elements());
    std::student_t_distribution<float> draw(8);
    for (uint16_t& bits : bits_) bits = Bf16FromFloat(deviation * draw(random_));
  }

  std::unique_ptr<FloatMatrix> Pack(bool trims) {
    const std::span bytes = std::as_bytes(std::span(bits_));
    const WeightData data = {ElementType::kBf16, {bytes.begin(), bytes.end()}};
    return std::move(Must(PackWeight(weight_, data, {kColumnMultiple, trims}, arena_))->floats);
  }

  void ExpectSameWeights(const FloatMatrix& matrix) {
    std::vector<float> read(weight_.columns);
    for (int row = 0; row < weight_.rows; ++row) {
      matrix.ReadColumn(row, read.data());
      for (int i = 0; i < weight_.columns; ++i) {
        ASSERT_EQ(std::bit_cast<uint32_t>(read[i]),
                  uint32_t{bits_[row * weight_.columns + i]} << 16)
            << row << ", " << i;
      }
    }
  }

  Rows NewRows(int width, bool tiled) {
    memory_.push_back(Must(arena_.Allocate(int64_t{sizeof(float)} * kMaxTaskRows * width)));
    return {reinterpret_cast<float*>(memory_.back().get()), width, tiled};
  }

  std::mt19937 random_{1};
  Weight weight_;
  std::vector<uint16_t> bits_;

 private:
  Arena arena_;
  std::vector<std::shared_ptr<std::byte>> memory_;
};

TEST_F(TrimmedBf16Test, WeightsOfAnyScaleTakeLittleMoreThanTwelveBits) {
  for (const float deviation : {1e-30F, 0.02F, 1.0F, 1e36F}) {
    Draw({.rows = 256, .columns = 512}, deviation);
    const auto matrix = Pack(true);
    EXPECT_LT(8.0 * matrix->size_bytes / weight_.elements(), 12.6) << deviation;
    ExpectSameWeights(*matrix);
  }
}

TEST_F(TrimmedBf16Test, EveryBitPatternIsKeptInEveryStepOfAGroup) {
  // The first panel holds every pattern, and the others give the matrix its exponents.
  for (const float deviation : {1e-37F, 0.02F, 1e37F}) {
    for (int step = 0; step < 4; ++step) {
      Draw({.rows = 16 * 32, .columns = 2048}, deviation);
      for (int i = 0; i < 1 << 16; ++i) {
        bits_[i % 32 * 2048 + (i / 32 + step) % 2048] = static_cast<uint16_t>(i);
      }
      const auto matrix = Pack(true);
      ASSERT_TRUE(matrix->trimmed_base);
      weight_.rows = 32;
      ExpectSameWeights(*matrix);
    }
  }
}

TEST_F(TrimmedBf16Test, NoWeightsLookLikeTheMarkerOfAPlainGroup) {
  Draw({.rows = 32, .columns = 1024});
  const uint16_t base = *Pack(true)->trimmed_base;
  // These would have every bit set, both their own and those of the fourth step.
  for (int row = 0; row < 32; ++row) std::fill_n(&bits_[row * 1024], 4, 0x87ff + base);
  const auto matrix = Pack(true);
  ASSERT_EQ(matrix->trimmed_base, base);
  ExpectSameWeights(*matrix);
}

TEST_F(TrimmedBf16Test, AMatrixThatWouldSaveLittleStaysPlain) {
  Draw({.rows = 64, .columns = 256});
  for (size_t i = 0; i < bits_.size(); i += 101) bits_[i] = 0;
  const auto matrix = Pack(true);
  EXPECT_FALSE(matrix->trimmed_base);
  EXPECT_EQ(matrix->size_bytes, 2 * weight_.elements());
  ExpectSameWeights(*matrix);
}

TEST_F(TrimmedBf16Test, ProductsKeepTheirBits) {
  const SimdKernels simd = SupportedSimd().front();
  if (simd.panel_columns != kColumnMultiple) GTEST_SKIP() << "only AVX-512 reads trimmed weights";
  constexpr int kDepth = kMaxDepthRun + 3 * kChunkColumns;
  const Rows in = NewRows(kDepth, true);
  std::normal_distribution<float> draw;
  for (float& input : std::span(in.data, kMaxTaskRows * kDepth)) input = draw(random_);
  const Rows scratch = NewRows(kMaxTaskColumns, false);
  for (const WeightRole role : {WeightRole::kMatrix, WeightRole::kGateUp}) {
    Draw({.role = role, .experts = 2, .rows = 64, .columns = kDepth});
    for (size_t i = 0; i < bits_.size(); i += 3001) bits_[i] = i % 2 == 0 ? 0 : Bf16FromFloat(90);
    const auto plain = Pack(false);
    const auto trimmed = Pack(true);
    ASSERT_TRUE(trimmed->trimmed_base);
    for (int rows = 1; rows <= 2 * kTileRows + 1; ++rows) {
      const auto multiply = [&](const FloatMatrix& matrix) {
        const Rows out = NewRows(64, false);
        simd.mat_mul({in, &matrix, rows % 2, {}, out, 0, rows, 0, 64}, scratch.data);
        return std::vector(out.data, out.Row(rows));
      };
      const std::vector<float> expected = multiply(*plain);
      EXPECT_NE(expected.front(), 0);
      EXPECT_EQ(multiply(*trimmed), expected) << rows;
    }
  }
}

}  // namespace
}  // namespace rekindle::cpu
