// Shows that the tolerances are tight enough, by checking a CPU that has been given one fault.
#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <functional>
#include <variant>

#include "engine/check/kernel_check.h"
#include "engine/check/packed_check.h"
#include "engine/check/tolerances.h"
#include "tests/engine/check/faulty_device.h"
#include "tests/support/status_matchers.h"

namespace rekindle {
namespace {

using enum WeightFormat;

// `check` is CheckPackedKernels or CheckExpertKernels.
Status CheckWith(Faults faults, decltype(&CheckPackedKernels) check, WeightFormat format) {
  FaultyDevice device(std::move(faults));
  CheckedKernels checked;
  return check(device, KvBlockFormat::kOpaque, KvType::k16Bit, format, checked);
}

// Which matrix gets a fault.
enum class Place { kLinear, kGateUp, kExpertsGateUp, kExpertsDown };

// Most of these faults change only the last row of a matrix, which belongs to its last expert.
using Spoil = std::function<void(const Weight&, WeightData&)>;

template <typename T>
std::span<T> LastRow(std::vector<T>& all, const Weight& weight) {
  return std::span(all).last(all.size() / weight.total_rows());
}

class PackedFault : public testing::TestWithParam<std::tuple<WeightFormat, Place>> {
 protected:
  static WeightFormat format() { return std::get<0>(GetParam()); }
  static Place place() { return std::get<1>(GetParam()); }
  static bool in_experts() { return place() >= Place::kExpertsGateUp; }

  static testing::AssertionResult IsCaught(const Spoil& spoil) {
    const bool in_gate_up = place() == Place::kGateUp || place() == Place::kExpertsGateUp;
    const auto in_weights = [&](const Weight& weight, WeightData& data) {
      if (weight.encoding.format == format() && (weight.experts > 0) == in_experts() &&
          weight.role == (in_gate_up ? WeightRole::kGateUp : WeightRole::kMatrix)) {
        spoil(weight, data);
      }
    };
    const auto check = in_experts() ? CheckExpertKernels : CheckPackedKernels;
    const char* kernel = in_experts() ? "experts" : in_gate_up ? "SwiGLU" : "matrix product";
    return FailsWith(CheckWith({in_weights}, check, format()),
                     fmt::format("\"{} {}\" differs", FormatName(format()), kernel));
  }
};

INSTANTIATE_TEST_SUITE_P(Formats, PackedFault,
                         testing::Combine(testing::Values(kFp8, kInt8, kInt4, kMxfp4),
                                          testing::Values(Place::kLinear, Place::kGateUp,
                                                          Place::kExpertsGateUp,
                                                          Place::kExpertsDown)));

TEST_P(PackedFault, OneScaleThatIsTwiceTooLarge) {
  EXPECT_TRUE(IsCaught([](const Weight& weight, WeightData& data) {
    // This adds one to the exponent of the matrix's last scale.
    const bool is_half = data.type == ElementType::kF16;
    const size_t size = format() == kMxfp4 ? 1 : ElementBytes(data.type);
    std::byte* last = LastRow(data.scales, weight).last(size).data();
    uint32_t bits = 0;
    std::memcpy(&bits, last, size);
    bits += size == 1 ? 1 : size == 4 ? 1 << 23 : is_half ? 1 << 10 : 1 << 7;
    std::memcpy(last, &bits, size);
  }));
}

TEST_P(PackedFault, OneRowWithTheScalesOfAnother) {
  EXPECT_TRUE(IsCaught([](const Weight& weight, WeightData& data) {
    const std::span<std::byte> row = LastRow(data.scales, weight);
    std::copy_n(data.scales.begin(), row.size(), row.begin());
  }));
}

TEST_P(PackedFault, OneRowWithItsCodesInTheWrongOrder) {
  EXPECT_TRUE(IsCaught([](const Weight& weight, WeightData& data) {
    const std::span<std::byte> row = LastRow(data.values, weight);
    if (format() == kInt4 || format() == kMxfp4) {
      for (std::byte& pair : row) pair = pair << 4 | pair >> 4;
    } else {
      for (size_t i = 0; i < row.size(); i += 2) std::swap(row[i], row[i + 1]);
    }
  }));
}

TEST_P(PackedFault, ADroppedTileOfEightRowsAndSixteenColumns) {
  EXPECT_TRUE(IsCaught([](const Weight& weight, WeightData& data) {
    const size_t row_bytes = LastRow(data.values, weight).size();
    const size_t tile_bytes = 16 * row_bytes / weight.columns;
    for (size_t row = 0; row < 8; ++row) {
      std::memset(data.values.data() + data.values.size() - row * row_bytes - tile_bytes,
                  format() == kInt4 ? 0x88 : 0, tile_bytes);
    }
  }));
}

void ShiftZero(uint8_t& zero) { zero = zero == 0 ? 1 : zero - 1; }

TEST(Int4Fault, OneZeroPointThatIsOffByOne) {
  const auto spoil = [](const Weight& /*weight*/, WeightData& data) {
    if (!data.zeros.empty()) ShiftZero(data.zeros.back());
  };
  EXPECT_TRUE(FailsWith(CheckWith({spoil}, CheckPackedKernels, kInt4), "\"INT4 SwiGLU\" differs"));
  EXPECT_TRUE(FailsWith(CheckWith({spoil}, CheckExpertKernels, kInt4), "\"INT4 experts\" differs"));
}

TEST(Int4Fault, TwoInputsOutOfOrder) {
  const auto spoil = [](const Weight& /*weight*/, WeightData& data) {
    if (!data.input_order.empty()) std::swap(data.input_order.front(), data.input_order.back());
  };
  EXPECT_TRUE(FailsWith(CheckWith({spoil}, CheckPackedKernels, kInt4), "\"INT4 SwiGLU\" differs"));
}

TEST(Int8Fault, TwoInputsOutOfOrder) {
  const auto spoil = [](const Weight& /*weight*/, WeightData& data) {
    if (!data.input_order.empty()) std::swap(data.input_order.front(), data.input_order.back());
  };
  EXPECT_TRUE(FailsWith(CheckWith({spoil}, CheckPackedKernels, kInt8), "\"INT8 SwiGLU\" differs"));
}

// The slack for rounding inputs to FP8 alone would hide this.
TEST(Fp8Fault, EveryScaleTooLargeByASixteenth) {
  const auto spoil = [](const Weight& weight, WeightData& data) {
    if (weight.encoding.format != kFp8) return;
    auto* scales = reinterpret_cast<float*>(data.scales.data());
    for (float& scale : std::span(scales, data.scales.size() / 4)) scale *= 1.0625F;
  };
  EXPECT_TRUE(
      FailsWith(CheckWith({spoil}, CheckPackedKernels, kFp8), "\"FP8 matrix product\" differs"));
}

TEST(ExpertsFault, TheLastExpertHasTheWeightsOfTheFirst) {
  for (const WeightFormat format : AllKernels().experts) {
    const auto spoil = [](const Weight& weight, WeightData& data) {
      if (weight.experts == 0) return;
      const auto size = std::ssize(data.values) / weight.experts;
      std::copy_n(data.values.begin(), size, data.values.end() - size);
    };
    EXPECT_TRUE(FailsWith(CheckWith({spoil}, CheckExpertKernels, format), "experts\" differs"));
  }
}

TEST(ExpertsFault, TheLastExpertHasTheInputOrderOfTheFirst) {
  for (const WeightFormat format : {kInt4, kInt8}) {
    for (const WeightRole role : {WeightRole::kGateUp, WeightRole::kMatrix}) {
      const auto spoil = [&](const Weight& weight, WeightData& data) {
        if (weight.role != role || data.input_order.empty()) return;
        std::copy_n(data.input_order.begin(), weight.columns,
                    data.input_order.end() - weight.columns);
      };
      EXPECT_TRUE(FailsWith(CheckWith({spoil}, CheckExpertKernels, format), "experts\" differs"));
    }
  }
}

template <typename Kind, typename Change>
testing::AssertionResult OpFaultIsCaught(const std::string& kernel, Change change) {
  const auto in_ops = [&](Op& op) {
    if (auto* known = std::get_if<Kind>(&op)) change(*known);
  };
  FaultyDevice device({.in_ops = in_ops});
  return FailsWith(CheckKernels(device, KvBlockFormat::kOpaque, {.experts = {kFloat}}),
                   kernel + "\" differs");
}

TEST(OpFault, AnIgnoredScale) {
  const auto ignore = [](auto& op) { op.scale = 1; };
  EXPECT_TRUE(OpFaultIsCaught<op::Embed>("embedding", ignore));
  EXPECT_TRUE(OpFaultIsCaught<op::Attention>("attention", ignore));
  EXPECT_TRUE(OpFaultIsCaught<op::Linear>("logits product", ignore));
  EXPECT_TRUE(
      OpFaultIsCaught<op::Norm>("residual + RMSNorm", [](auto& op) { op.addend_scale = 1; }));
}

TEST(OpFault, TheWrongKindOfSoftmaxOrAForgottenSharedExpert) {
  for (const bool always : {false, true}) {
    EXPECT_TRUE(OpFaultIsCaught<op::Route>("routing", [=](auto& op) { op.renormalizes = always; }));
  }
  EXPECT_TRUE(OpFaultIsCaught<op::Experts>("experts", [](auto& op) { op.shared.reset(); }));
}

TEST(CompareRouting, TakesEitherOfANearTieAndNothingElse) {
  const auto compare = [](std::vector<float> got, std::vector<float> scores) {
    const auto shares_of = [&](auto chosen) { return SoftmaxShares(scores, chosen, true); };
    return CompareRouting(got, scores, shares_of).status();
  };
  EXPECT_TRUE(IsOk(compare({0, 1, 0.5, 0.5}, {1, 1.000002F, 1.000001F, 0})));
  EXPECT_TRUE(IsOk(compare({1, 2, 0.5, 0.5}, {1, 1.000002F, 1.000001F, 0})));
  EXPECT_TRUE(FailsWith(compare({0, 1, 0.5, 0.5}, {1, 1, 1.001F, 0}), "but expert 2 has"));
  EXPECT_TRUE(FailsWith(compare({0, 2, 0.5, 0.5}, {1, 1, 1, 0}), "but expert 1 has"));
  EXPECT_TRUE(FailsWith(compare({0, 1, 0.501F, 0.499F}, {1, 1, 0, 0}), "has the share"));
  for (const float second : {0.0F, 4.0F, -1.0F, NAN}) {
    EXPECT_TRUE(FailsWith(compare({0, second, 0.5, 0.5}, {1, 1, 1, 1}), "does not exist"));
  }
}

}  // namespace
}  // namespace rekindle
