#include "engine/weights/quantizer.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <bit>
#include <cmath>
#include <cstring>
#include <span>
#include <thread>
#include <vector>

#include "core/base/machine.h"
#include "engine/bf16.h"
#include "engine/tensor_elements.h"

namespace rekindle {
namespace {

constexpr int kInt4GroupColumns = 32;
constexpr int kByteGroupColumns = 128;
// A group whose values are all smaller than this is stored as zeros, so that no scale is subnormal.
constexpr float kNegligibleWeight = 0x1p-100F;

float NearestInteger(float value) { return (value + 0x1.8p23F) - 0x1.8p23F; }

std::byte NearestE4m3Code(float value) {
  const float size = std::min(std::abs(value), 448.0F);
  const auto bits = std::bit_cast<uint32_t>(size);
  const uint32_t code = size < 0x1p-6F ? static_cast<uint32_t>(NearestInteger(size * 0x1p9F))
                                       : ((bits + 0x7ffff + (bits >> 20 & 1)) >> 20) - (120 << 3);
  return static_cast<std::byte>(code | (value < 0 ? 0x80 : 0));
}

void PackGroup(WeightFormat format, std::span<const float> values, std::byte* codes,
               std::byte* scale_bytes) {
  float extreme = 0;
  for (const float value : values) extreme = std::abs(value) > std::abs(extreme) ? value : extreme;
  if (std::abs(extreme) < kNegligibleWeight) extreme = 1;
  if (format == WeightFormat::kFp8) {
    const float scale = std::abs(extreme) / 448;
    std::memcpy(scale_bytes, &scale, sizeof(scale));
    for (size_t i = 0; i < values.size(); ++i) codes[i] = NearestE4m3Code(values[i] / scale);
    return;
  }
  const bool is_int8 = format == WeightFormat::kInt8;
  const uint16_t bits = Bf16FromFloat(is_int8 ? std::abs(extreme) / 127 : extreme / -8);
  std::memcpy(scale_bytes, &bits, sizeof(bits));
  for (size_t i = 0; i < values.size(); ++i) {
    const int code = static_cast<int>(NearestInteger(values[i] / FloatFromBf16(bits)));
    if (is_int8) {
      codes[i] = static_cast<std::byte>(std::clamp(code, -127, 127));
    } else {
      codes[i / 2] |= static_cast<std::byte>(std::clamp(code + kInt4Midpoint, 0, 15) << i % 2 * 4);
    }
  }
}

}  // namespace

Encoding EncodingOnLoad(const Weight& weight, QuantizeTo target) {
  if (weight.role == WeightRole::kVector || weight.role == WeightRole::kRouter ||
      weight.columns % kPackedColumnMultiple != 0) {
    return {};
  }
  if (weight.role == WeightRole::kEmbedding || weight.role == WeightRole::kLogits) {
    int group = kByteGroupColumns;
    while (weight.columns % group != 0) group /= 2;
    return {.format = WeightFormat::kInt8, .group_columns = group};
  }
  if (target == QuantizeTo::kInt4) {
    return {.format = WeightFormat::kInt4, .group_columns = kInt4GroupColumns};
  }
  return {.format = WeightFormat::kFp8,
          .group_columns = std::min(kByteGroupColumns, weight.columns)};
}

StatusOr<WeightData> Quantize(const Weight& weight, const WeightData& floats) {
  const WeightFormat format = weight.encoding.format;
  const int codes_per_byte = format == WeightFormat::kInt4 ? 2 : 1;
  WeightData packed{.type = format == WeightFormat::kFp8 ? ElementType::kF32 : ElementType::kBf16};
  packed.values.resize(weight.elements() / codes_per_byte);
  packed.scales.resize(weight.total_rows() * weight.groups() * ElementBytes(packed.type));
  std::atomic<int64_t> next_row = 0;
  std::atomic<bool> finite = true;
  const auto pack_rows = [&] {
    std::vector<float> values(weight.columns);
    for (int64_t row = next_row++; row < weight.total_rows(); row = next_row++) {
      for (int i = 0; i < weight.columns; ++i) {
        values[i] = ReadFloat(floats.type, floats.values.data(), row * weight.columns + i);
        if (!std::isfinite(values[i])) finite = false;
      }
      if (!finite) return;
      for (int group = 0; group < weight.groups(); ++group) {
        const int first = group * weight.encoding.group_columns;
        const int size = std::min(weight.encoding.group_columns, weight.columns - first);
        PackGroup(format, std::span(values).subspan(first, size),
                  &packed.values[(row * weight.columns + first) / codes_per_byte],
                  &packed.scales[(row * weight.groups() + group) * ElementBytes(packed.type)]);
      }
    }
  };
  {
    std::vector<std::jthread> threads(UsableCores());
    for (std::jthread& thread : threads) thread = std::jthread(pack_rows);
  }
  if (!finite) return InvalidArgument("{} holds a value that is not finite", weight.name());
  return packed;
}

}  // namespace rekindle
