// Runs the products of tiled weights by themselves, against DecodeRow() in double precision.
#include <algorithm>
#include <cmath>
#include <cstring>
#include <numeric>
#include <random>

#include "engine/bf16.h"
#include "engine/cuda/module/product_runner.h"
#include "engine/weights/load_model.h"
#include "engine/weights/weight_values.h"
#include "tests/engine/cuda/emulated_gpu.h"
#include "tests/support/status_matchers.h"

namespace rekindle::cuda {
namespace {

using enum WeightFormat;

// Between them, these have every number of groups in a block, and groups that span blocks. A group
// of 0 stands for a whole row.
constexpr Encoding kProductEncodings[] = {{kFp8, 128},
                                          {kFp8, 0},
                                          {kFp8, 32},
                                          {kInt8, 32},
                                          {kInt8, 0},
                                          {kInt4, 32},
                                          {kInt4, 0, true},
                                          {kInt4, 96, true},
                                          {kInt4, 64, true, true},
                                          {kMxfp4, 32},
                                          {kInt8, 64, false, true}};

struct TiledCase {
  Encoding encoding{};
  int rows = 72;
  int columns = 576;
  int tokens = 1;
  std::vector<int> loads{};  // If there are experts, this has the slots of each.
  int unused_slots = 0;
  bool is_gated = false;
  bool has_bias = false;
  bool out_is_float = false;
  bool inputs_fit_fp8 = true;
  bool spreads_work = false;
};

// The emulated GPU's memory is the host's. It starts as NaN.
template <typename T>
struct DeviceArray {
  explicit DeviceArray(size_t size)
      : buffer(Must(AllocateDevice(size * sizeof(T), "a test"))),
        at(reinterpret_cast<T*>(buffer.get()), size) {}

  DeviceBuffer buffer;
  std::span<T> at;
};

Weight TiledWeight(const TiledCase& test) {
  Weight weight = {.role = test.is_gated ? WeightRole::kGateUp : WeightRole::kMatrix,
                   .experts = static_cast<int>(test.loads.size()),
                   .rows = test.rows,
                   .columns = test.columns,
                   .encoding = test.encoding,
                   .parts = {{"weight", test.rows}}};
  int& group = weight.encoding.group_columns;
  if (test.encoding.format != kFloat && (group == 0 || group > test.columns)) group = test.columns;
  return weight;
}

// Every third scale is negative, if the format allows it.
WeightData TiledData(const Weight& weight, uint64_t seed) {
  WeightData data = RandomWeightData(weight, seed);
  if (weight.encoding.format != kMxfp4) {
    const size_t size = ElementBytes(data.type);
    for (size_t i = size - 1; i < data.scales.size(); i += 3 * size)
      data.scales[i] ^= std::byte{128};
  }
  EXPECT_TRUE(IsOk(CheckWeightData(weight, data)));
  return data;
}

// Each run of 128 inputs has its own size. If they fit FP8, they are whole multiples of a power of
// two, up to 14 of it, because 14 * 32 is the largest E4M3 number. The second row is all zeros.
void FillInputs(const TiledCase& test, std::mt19937& random, std::span<Bf16> inputs) {
  for (int i = 0; i < std::ssize(inputs); ++i) {
    const int row = i / test.columns;
    const int column = i % test.columns;
    float value = std::uniform_real_distribution<float>(-14, 14)(random);
    if (test.inputs_fit_fp8) value = column % 128 == row % 32 ? 14 : std::round(value);
    inputs[i] = row == 1 ? 0 : Bf16FromFloat(std::ldexp(value, (row + column / 128) % 3 - 4));
  }
}

// An exact result, and how far a kernel's may be from it.
struct Bounded {
  double value = 0;
  double error = 0;
};

// A scale and a weight are each rounded to BF16, by at most 2^-8, and an input to E4M3 by at most
// 2^-4. Most of those errors are independent, so the bounds are about six standard deviations.
Bounded BoundedDot(const TiledCase& test, const float* weights, const Bf16* inputs) {
  double sum = 0;
  double squares = 0;
  for (int i = 0; i < test.columns; ++i) {
    const double term = double{weights[i]} * FloatFromBf16(inputs[i]);
    sum += term;
    squares += term * term;
  }
  return {sum, (test.inputs_fit_fp8 ? 0x1p-6 : 0x1.4p-3) * std::sqrt(squares)};
}

Bounded BoundedSwiGlu(Bounded gate, Bounded up) {
  const double silu = gate.value / (1 + std::exp(-gate.value));
  // SiLU's slope stays below 1.1.
  return {silu * up.value,
          1.1 * gate.error * (std::abs(up.value) + up.error) + std::abs(silu) * up.error};
}

// The parameter is the compute capability.
class CudaProducts : public EmulatedGpuTest, public testing::WithParamInterface<int> {
 protected:
  CudaProducts() {
    emulation::Install({.gpus = {{.compute_capability = GetParam()}}});
    EXPECT_TRUE(IsOk(UseGpu(0)));
    stream_ = Must(NewStream());
    uploader_ = Must(WeightUploader::Create());
  }
  ~CudaProducts() override { EXPECT_EQ(emulation::Count().bank_conflicts, 0); }

  ProductRunner RunnerFor(const Weight& weight, int slots, bool spreads_work) const {
    Program program;
    program.ops = {weight.experts > 0 ? Op(op::Experts{}) : Op(op::Linear{})};
    program.values = {{ValueKind::kRouting, 2}};
    program.weights = {weight};
    return Must(
        ProductRunner::Create({.name = "", .compute_capability = GetParam(), .multiprocessors = 16},
                              program, {.step_tokens = slots, .spreads_work = spreads_work}));
  }

  // Runs and checks a product, and returns the number of kernels that it took.
  int64_t Run(const TiledCase& test) {
    const Weight weight = TiledWeight(test);
    const WeightData data = TiledData(weight, random_());
    const auto uploaded = Must(uploader_.Upload(weight, data));
    std::vector<int> expert_of(test.loads.empty() ? test.tokens : 0);
    for (int i = 0; i < weight.experts; ++i) expert_of.insert(expert_of.end(), test.loads[i], i);
    const int used_slots = static_cast<int>(expert_of.size());
    const int slots = used_slots + test.unused_slots;
    const bool gathers = weight.experts > 0 && test.is_gated;
    const int tokens = gathers ? test.tokens : slots;
    const int outputs = test.is_gated ? test.rows / 2 : test.rows;
    const size_t width = RoundUp(outputs, kWidthMultiple);
    const ProductRunner runner = RunnerFor(weight, slots, test.spreads_work);

    DeviceArray<Bf16> in(static_cast<size_t>(tokens) * test.columns);
    FillInputs(test, random_, in.at);
    DeviceArray<Bf16> bias(test.rows);
    for (Bf16& each : bias.at) each = Bf16FromFloat(static_cast<float>(random_() % 9) - 4);
    DeviceArray<Bf16> out(slots * width * (test.out_is_float ? 2 : 1));
    DeviceArray<int> slot_rows(slots);
    for (int i = 0; i < used_slots; ++i) {
      slot_rows.at[i] = gathers ? static_cast<int>(random_() % tokens) : i;
    }
    const int tile_slots = runner.TileSlots(slots, weight.experts);
    DeviceArray<ExpertTile> tiles(MostExpertTiles(slots, weight.matrices(), tile_slots));
    std::ranges::fill(tiles.at, ExpertTile{});
    for (int slot = 0, tile = -1; slot < used_slots; ++slot) {
      if (tile < 0 || tiles.at[tile].expert != expert_of[slot] ||
          tiles.at[tile].slots == tile_slots) {
        tiles.at[++tile] = {expert_of[slot], slot, 0};
      }
      ++tiles.at[tile].slots;
    }
    Product product = {.in = in.at.data(),
                       .tokens = tokens,
                       .matrix = static_cast<const GpuWeights*>(uploaded.get()),
                       .bias = test.has_bias ? bias.at.data() : nullptr,
                       .scale = test.out_is_float ? 0.3F : 1,
                       .out = out.at.data(),
                       .out_is_float = test.out_is_float};
    if (test.is_gated) product.activation.emplace();
    if (weight.experts > 0) {
      product.groups = {slots, tile_slots, tiles.at.data(),
                        gathers ? slot_rows.at.data() : nullptr};
    }
    const int64_t launches = emulation::Count().launches;
    EXPECT_TRUE(IsOk(runner.Multiply(product, stream_.get())));
    EXPECT_EQ(cudaStreamSynchronize(stream_.get()), cudaSuccess);

    std::vector<float> decoded(weight.elements());
    for (int64_t row = 0; row < weight.total_rows(); ++row) {
      DecodeRow(weight, data, row, std::span(decoded).subspan(row * test.columns, test.columns));
    }
    for (size_t i = 0; i < used_slots * width; ++i) {
      const size_t slot = i / width;
      const int column = static_cast<int>(i % width);
      const auto dot = [&](int64_t row) {
        return BoundedDot(test,
                          &decoded[(int64_t{expert_of[slot]} * test.rows + row) * test.columns],
                          &in.at[static_cast<size_t>(slot_rows.at[slot]) * test.columns]);
      };
      Bounded expected;
      if (column < outputs) {
        expected = test.is_gated ? BoundedSwiGlu(dot(column), dot(outputs + column)) : dot(column);
        expected = {expected.value * product.scale, expected.error * product.scale};
        if (test.has_bias) expected.value += FloatFromBf16(bias.at[column]);
      }
      float result = FloatFromBf16(out.at[i]);
      if (test.out_is_float) std::memcpy(&result, &out.at[2 * i], sizeof(result));
      if (std::abs(result - expected.value) <= expected.error + 0x1p-7 * std::abs(expected.value)) {
        continue;
      }
      ADD_FAILURE() << FormatName(test.encoding.format) << " in groups of "
                    << test.encoding.group_columns << ", " << test.rows << " by " << test.columns
                    << ": slot " << slot << " of " << slots << " has " << result << " in column "
                    << column << ", not " << expected.value;
      break;
    }
    return emulation::Count().launches - launches;
  }

  Stream stream_;
  WeightUploader uploader_;
  std::mt19937 random_;
};
INSTANTIATE_TEST_SUITE_P(Architectures, CudaProducts, testing::Values(80, 89, 90));

// The counts reach both halves of each size of tile, and the pipelines wrap around.
TEST_P(CudaProducts, MultiplyEveryEncodingInEveryTile) {
  for (const Encoding& encoding : kProductEncodings) {
    for (const int tokens : {3, 13, 29, 131}) Run({.encoding = encoding, .tokens = tokens});
  }
}

TEST_P(CudaProducts, TakeRowsThatEndAnywhereInABlock) {
  for (const int columns : {32, 64, 96, 128, 160, 192, 224}) {
    for (const int tokens : {2, 66}) {
      Run({.encoding = {kFp8, 128}, .rows = 8, .columns = columns, .tokens = tokens});
      Run({.encoding = {kMxfp4, 32}, .rows = 8, .columns = columns, .tokens = tokens});
      Run({.rows = 8, .columns = columns - 8, .loads = {tokens}});
    }
  }
  Run({.encoding = {kMxfp4, 32}, .rows = 16, .columns = 2880, .loads = {17}, .is_gated = true});
  Run({.encoding = {kFp8, 256}, .rows = 8, .columns = 2880, .tokens = 65});
}

TEST_P(CudaProducts, WriteEveryKindOfOutputWholeOrSplit) {
  for (const bool splits : {false, true}) {
    for (const int tokens : {9, 70}) {
      TiledCase test = {.encoding = {kInt4, 32},
                        .rows = 35,
                        .columns = 2048,
                        .tokens = tokens,
                        .has_bias = true,
                        .spreads_work = splits};
      EXPECT_EQ(Run(test), splits ? 2 : 1);
      test.encoding = {kFp8, 128};
      test.out_is_float = true;
      EXPECT_EQ(Run(test), (splits ? 2 : 1) + (tokens > 64 && GetParam() >= 89 ? 1 : 0));
      test.rows = 44;
      test.is_gated = true;
      test.has_bias = test.out_is_float = false;
      Run(test);
    }
  }
}

TEST_P(CudaProducts, CoverManyStripsAndSeveralBandsOfTiles) {
  Run({.encoding = {kInt8, 32}, .rows = 49155, .columns = 32, .tokens = 2, .out_is_float = true});
  Run({.encoding = {kFp8, 0}, .rows = 264, .columns = 32, .tokens = 2100});
}

// The matrix is larger than the buffer that it is uploaded through.
TEST_P(CudaProducts, ReachTheLastOfManyExperts) {
  std::vector<int> loads(40);
  loads.front() = loads.back() = 1;
  Run({.rows = 96, .loads = loads});
}

TEST_P(CudaProducts, QuantiseInputsForFp8Products) {
  EXPECT_EQ(Run({.encoding = {kFp8, 128}, .tokens = 100, .inputs_fit_fp8 = false}),
            GetParam() >= 89 ? 2 : 1);
}

// Each routing has an expert without slots, and one whose slots take several tiles.
TEST_P(CudaProducts, MultiplyEmptyAndOverfullExperts) {
  const std::vector<int> routings[] = {{0, 19, 1, 0}, {70, 0, 5, 1}, {0, 3, 197}};
  for (const Encoding& encoding : {Encoding{},
                                   {kFp8, 128},
                                   {kInt8, 64},
                                   {kInt4, 64, true},
                                   {kInt4, 32, false, true},
                                   {kMxfp4, 32}}) {
    for (const std::vector<int>& loads : routings) {
      for (const bool is_gated : {false, true}) {
        Run({.encoding = encoding,
             .rows = 48,
             .columns = 320,
             .tokens = 37,
             .loads = loads,
             .unused_slots = 4,
             .is_gated = is_gated});
      }
    }
  }
  const TiledCase split = {
      .rows = 16, .columns = 2048, .loads = {2, 0, 1}, .is_gated = true, .spreads_work = true};
  EXPECT_EQ(Run(split), 2);
}

TEST_P(CudaProducts, EmbedTheRowsOfAPackedTable) {
  for (const Encoding& encoding : kProductEncodings) {
    const Weight weight = TiledWeight({.encoding = encoding, .rows = 37, .columns = 1344});
    const WeightData data = TiledData(weight, random_());
    const auto table = Must(uploader_.Upload(weight, data));
    DeviceArray<TokenRow> rows(weight.rows);
    for (Token token = 0; token < weight.rows; ++token) rows.at[token] = {token == 5 ? ~1 : token};
    DeviceArray<Token> sampled(2);
    sampled.at[1] = 5;
    DeviceArray<float> out(weight.elements());
    ASSERT_TRUE(IsOk(ProductRunner::Embed(rows.at.data(), sampled.at.data(), out.at.data(),
                                          static_cast<const GpuWeights&>(*table), 3, weight.rows,
                                          stream_.get())));
    ASSERT_EQ(cudaStreamSynchronize(stream_.get()), cudaSuccess);
    std::vector<float> row(weight.columns);
    for (int i = 0; i < weight.elements(); ++i) {
      if (i % weight.columns == 0) DecodeRow(weight, data, i / weight.columns, row);
      const float expected = 3 * row[i % weight.columns];
      ASSERT_NEAR(out.at[i], expected, encoding.format == kMxfp4 ? 0 : std::abs(expected) / 127)
          << FormatName(encoding.format) << ", element " << i;
    }
  }
}

}  // namespace
}  // namespace rekindle::cuda
