// Writes random matrices one code at a time, in random mixtures of schemes, and reads them back.
// This reaches the shapes, mixtures and older layouts that the tools' own checkpoints do not.
#include <fmt/format.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <nlohmann/json.hpp>
#include <random>
#include <set>

#include "engine/tensor_elements.h"
#include "engine/weights/load_model.h"
#include "tests/engine/weights/test_checkpoint.h"
#include "tests/support/files.h"
#include "tests/support/status_matchers.h"

namespace rekindle {
namespace {

enum class Tool { kCompressedTensors, kAwq, kGptq, kGptqV2 };

// Stores code number `index` of a tensor whose codes fill bytes from their low end.
void PutCode(TestTensor& tensor, int64_t index, int bits, int code) {
  tensor.bytes[index * bits / 8] |=
      static_cast<char>((code & ((1 << bits) - 1)) << (index * bits % 8));
}

TestTensor Zeroed(const char* type, int element_bytes, std::vector<int64_t> shape) {
  int64_t size = element_bytes;
  for (const int64_t each : shape) size *= each;
  return {type, std::move(shape), std::string(size, '\0')};
}

// A checkpoint of integer codes. Scales are powers of two and codes are small, so that every value
// is exact in any type that the loader may choose.
class RandomCheckpoint {
 public:
  explicit RandomCheckpoint(int seed) : random_(seed), tool_(static_cast<Tool>(seed % 4)) {}

  int Pick(std::vector<int> choices) { return choices[random_() % choices.size()]; }

  // Returns the matrix's values. Matrices with equal `order_seed` have their inputs in one order,
  // which is the plain one for 0.
  std::vector<float> AddMatrix(const std::string& module, int rows, int columns, int order_seed) {
    const bool may_vary = varies && (order_seed == 0 || Pick({0, 0, 0, 1}) == 1);
    bits_ = tool_ != Tool::kAwq && may_vary ? Pick({4, 4, 4, 8}) : 4;
    const int group = may_vary ? Pick({32, 64, columns}) : 32;
    has_zeros_ = bits_ == 4 && (!may_vary || Pick({0, 1}) == 1);
    rows_ = rows;
    columns_ = columns;
    groups_ = columns / group;
    std::vector<int32_t> group_of(columns);
    for (int input = 0; input < columns; ++input) group_of[input] = input / group;
    if (order_seed != 0) std::ranges::shuffle(group_of, std::mt19937(order_seed));
    Declare(module, group);
    TestTensor& indices = tensors[module + (ByRow() ? ".weight_g_idx" : ".g_idx")];
    indices = {"I32", {columns}};
    for (int input = 0; input < columns; ++input) indices.Set(input, group_of[input]);
    if (tool_ == Tool::kAwq) tensors.erase(module + ".g_idx");

    std::vector<float> values;
    for (int row = 0; row < rows; ++row) {
      std::vector<std::pair<float, int>> scales_and_zeros;
      for (int at = 0; at < groups_; ++at) scales_and_zeros.push_back(AddGroup(row, at));
      for (int input = 0; input < columns; ++input) {
        const int code = static_cast<int>(random_() % (1U << bits_));
        const auto [scale, zero] = scales_and_zeros[group_of[input]];
        PutCode(*codes_, CodeIndex(row, input), bits_, code);
        values.push_back(static_cast<float>(code - zero) * scale);
      }
    }
    if (tool_ == Tool::kGptq) SubtractFromZeroPoints();
    return values;
  }

  Quantization Config() const {
    nlohmann::json settings = {{"quant_method", "compressed-tensors"}, {"config_groups", rules_}};
    if (!ByRow()) {
      settings = {
          {"quant_method", tool_ == Tool::kAwq ? "awq" : "gptq"}, {"bits", 4}, {"dynamic", rules_}};
      if (tool_ == Tool::kGptqV2) settings["format"] = "gptq_v2";
    }
    const nlohmann::json config = {{"quantization_config", settings}};
    return Must(ReadQuantization(Must(JsonFields::Parse(config.dump(), "config")), "", {}));
  }

  bool may_reorder() const { return tool_ != Tool::kAwq; }

  bool varies = true;  // Otherwise every matrix is INT4 in groups of 32, with zero points.
  TestTensors tensors;

 private:
  bool ByRow() const { return tool_ == Tool::kCompressedTensors; }
  int64_t WordsFor(int codes) const { return (codes * bits_ + 31) / 32; }
  // AWQ puts the even rows of each eight before the odd ones.
  int Place(int row) const {
    return tool_ == Tool::kAwq ? row / 8 * 8 + row % 2 * 4 + row % 8 / 2 : row;
  }
  int64_t CodeIndex(int64_t row, int64_t input) const {
    if (ByRow()) return row * columns_ + input;
    if (tool_ == Tool::kAwq) return input * rows_ + Place(static_cast<int>(row));
    const int in_word = 32 / bits_;
    return (input / in_word * rows_ + row) * in_word + input % in_word;
  }

  void Declare(const std::string& module, int group) {
    const auto add = [&](const char* suffix, TestTensor tensor) {
      return &(tensors[module + suffix] = std::move(tensor));
    };
    scale_type_ = static_cast<ElementType>(Pick({0, 1, 2}));
    const char* type = std::array{"BF16", "F16", "F32"}[static_cast<int>(scale_type_)];
    const int size = static_cast<int>(ElementBytes(scale_type_));
    if (ByRow()) {
      rules_[module] = {
          {"targets", {module}},
          {"weights", {{"num_bits", bits_}, {"group_size", group}, {"symmetric", !has_zeros_}}}};
      codes_ = add(".weight_packed", Zeroed("I32", 4, {rows_, WordsFor(columns_)}));
      scales_ = add(".weight_scale", Zeroed(type, size, {rows_, groups_}));
      zeros_ = add(".weight_zero_point", has_zeros_ && Pick({0, 1}) == 1
                                             ? Zeroed("I32", 4, {WordsFor(rows_), groups_})
                                             : Zeroed("I8", 1, {rows_, groups_}));
      return;
    }
    rules_["+:" + module] = {{"bits", bits_}, {"group_size", group}, {"sym", !has_zeros_}};
    codes_ = add(".qweight", tool_ == Tool::kAwq ? Zeroed("I32", 4, {columns_, WordsFor(rows_)})
                                                 : Zeroed("I32", 4, {WordsFor(columns_), rows_}));
    scales_ = add(".scales", Zeroed(type, size, {groups_, rows_}));
    zeros_ = add(".qzeros", Zeroed("I32", 4, {groups_, WordsFor(rows_)}));
  }

  // GPTQModel writes the first version like this, so a zero point of 0 borrows from the next one.
  void SubtractFromZeroPoints() {
    const auto* words = reinterpret_cast<const std::byte*>(zeros_->bytes.data());
    for (int index = 0; index < std::ssize(zeros_->bytes) / 4; ++index) {
      zeros_->Set(index,
                  ReadUnaligned<uint32_t>(words, index) - (bits_ == 4 ? 0x11111111U : 0x01010101U));
    }
  }

  std::pair<float, int> AddGroup(int row, int group) {
    const float scale = std::ldexp(static_cast<float>(Pick({-1, 1})), -Pick({2, 3, 4, 5, 6}));
    WriteFloat(scale_type_, reinterpret_cast<std::byte*>(scales_->bytes.data()),
               ByRow() ? row * groups_ + group : group * rows_ + row, scale);
    const int midpoint = 1 << (bits_ - 1);
    const int zero = has_zeros_ ? static_cast<int>(random_() % 16) : midpoint;
    if (!ByRow()) {
      PutCode(*zeros_, group * WordsFor(rows_) * 32 / bits_ + Place(row), bits_, zero);
    } else if (zeros_->type == "I8") {
      PutCode(*zeros_, row * groups_ + group, 8, zero - midpoint);
    } else {
      PutCode(*zeros_, (row / 8 * groups_ + group) * 8 + row % 8, 4, zero);
    }
    return {scale, zero};
  }

  std::mt19937 random_;
  Tool tool_;
  nlohmann::json rules_;
  // These describe the matrix that is being added.
  int rows_ = 0;
  int columns_ = 0;
  int groups_ = 0;
  int bits_ = 0;
  bool has_zeros_ = false;
  ElementType scale_type_ = ElementType::kBf16;
  TestTensor* codes_ = nullptr;
  TestTensor* scales_ = nullptr;
  TestTensor* zeros_ = nullptr;
};

TEST(RandomCheckpointTest, GivesTheValuesThatWereWritten) {
  const TempFolder folder;
  std::set<std::tuple<WeightFormat, bool, bool>> seen;
  for (int seed = 0; seed < 160; ++seed) {
    RandomCheckpoint checkpoint(seed);
    Weight weight = {
        .role = checkpoint.Pick({0, 0, 0, 0, 1}) == 1 ? WeightRole::kRouter : WeightRole::kMatrix,
        .experts = checkpoint.Pick({0, 0, 2}),
        .columns = checkpoint.Pick({64, 192})};
    for (int part = checkpoint.Pick({1, 2, 3}); part > 0; --part) {
      const int rows =
          checkpoint.may_reorder() ? checkpoint.Pick({1, 8, 19}) : checkpoint.Pick({8, 24});
      weight.parts.push_back({fmt::format("e{}.p{}.weight", kExpertPlaceholder, part), rows});
      weight.rows += rows;
    }
    const int orders = checkpoint.may_reorder() ? checkpoint.Pick({0, 0, 1, 1, 2}) : 0;
    std::vector<float> expected;
    for (int expert = 0; expert < weight.matrices(); ++expert) {
      for (size_t part = 0; part < weight.parts.size(); ++part) {
        const std::vector<float> values = checkpoint.AddMatrix(
            fmt::format("e{}.p{}", expert, weight.parts.size() - part), weight.parts[part].size,
            weight.columns, orders == 2 ? checkpoint.Pick({0, 1, 2}) : orders);
        expected.insert(expected.end(), values.begin(), values.end());
      }
    }
    WriteTensors(folder.path(), checkpoint.tensors);
    Program program;
    program.weights = {weight};
    RecordingDevice device;
    ASSERT_TRUE(
        IsOk(LoadModel(program, checkpoint.Config(), Must(OpenWeights(folder.path())), device)))
        << "seed " << seed;
    ASSERT_TRUE(device.uploads.at(0).Values() == expected) << "seed " << seed;
    const Encoding& encoding = device.uploads[0].weight.encoding;
    seen.emplace(encoding.format, encoding.has_zeros, encoding.reorders_inputs);
  }
  // Floats, INT8 with and without an order, and INT4 with and without that and zero points.
  EXPECT_EQ(seen.size(), 7);
}

TEST(RandomCheckpointTest, ExpertsStayPackedIfTheirGateAndUpShareAnOrder) {
  // The orders of two experts' gate and up, where 0 is the plain one.
  const std::vector<std::pair<std::array<int, 4>, bool>> cases = {{{1, 1, 2, 2}, true},
                                                                  {{0, 0, 1, 1}, true},
                                                                  {{1, 1, 0, 0}, true},
                                                                  {{1, 1, 1, 2}, false},
                                                                  {{1, 1, 0, 1}, false}};
  const TempFolder folder;
  for (const auto& [orders, stays_packed] : cases) {
    RandomCheckpoint checkpoint(static_cast<int>(Tool::kGptq));
    checkpoint.varies = false;
    std::vector<float> expected;
    for (int part = 0; part < 4; ++part) {
      const std::vector<float> values =
          checkpoint.AddMatrix(fmt::format("e{}.p{}", part / 2, part % 2), 8, 64, orders[part]);
      expected.insert(expected.end(), values.begin(), values.end());
    }
    WriteTensors(folder.path(), checkpoint.tensors);
    Program program;
    program.weights = {{.role = WeightRole::kGateUp,
                        .experts = 2,
                        .rows = 16,
                        .columns = 64,
                        .parts = {{"e{expert}.p0.weight", 8}, {"e{expert}.p1.weight", 8}}}};
    RecordingDevice device;
    SCOPED_TRACE(testing::PrintToString(orders));
    ASSERT_TRUE(
        IsOk(LoadModel(program, checkpoint.Config(), Must(OpenWeights(folder.path())), device)));
    EXPECT_TRUE(device.uploads.at(0).Values() == expected);
    EXPECT_EQ(device.uploads[0].weight.encoding.format == WeightFormat::kInt4, stays_packed);
  }
}

TEST(WriteFloatTest, RoundsToTheNearestF16AndTiesToEven) {
  const auto bits_of = [](float value) {
    uint16_t bits = 0;
    WriteFloat(ElementType::kF16, reinterpret_cast<std::byte*>(&bits), 0, value);
    return bits;
  };
  for (uint16_t low = 0; low < 0x7c00; ++low) {
    const float middle = (WidenHalf(low) + (low == 0x7bff ? 65536 : WidenHalf(low + 1))) / 2;
    ASSERT_EQ(bits_of(-WidenHalf(low)), low | 0x8000);
    ASSERT_EQ(bits_of(std::nextafter(middle, 0.0F)), low);
    ASSERT_EQ(bits_of(middle), low + low % 2);
    ASSERT_EQ(bits_of(std::nextafter(middle, INFINITY)), low + 1);
  }
}

}  // namespace
}  // namespace rekindle
