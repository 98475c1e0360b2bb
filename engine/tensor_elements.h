// Reads and writes single elements of a checkpoint's tensors, which may be unaligned, as floats.
#pragma once

#include <bit>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <cstring>

#include "engine/bf16.h"
#include "engine/weight_data.h"

namespace rekindle {

template <typename T>
T ReadUnaligned(const std::byte* data, int64_t index = 0) {
  T value;
  std::memcpy(&value, data + index * sizeof(T), sizeof(T));
  return value;
}

inline float WidenHalf(uint16_t bits) {
  // Shifted into a float's layout, the bits mean the value times 2^-112, even for subnormal values.
  const uint32_t moved = (bits & 0x7fffU) << 13;
  const bool finite = (bits & 0x7c00) != 0x7c00;
  const float magnitude =
      finite ? std::bit_cast<float>(moved) * 0x1p112F : std::bit_cast<float>(moved | 0x7f800000U);
  return (bits & 0x8000) != 0 ? -magnitude : magnitude;
}

inline float ReadFloat(ElementType type, const std::byte* data, int64_t index) {
  if (type == ElementType::kF32) return ReadUnaligned<float>(data, index);
  const auto bits = ReadUnaligned<uint16_t>(data, index);
  return type == ElementType::kF16 ? WidenHalf(bits) : FloatFromBf16(bits);
}

inline uint16_t NearestHalf(float value) {
  const auto sign = static_cast<uint16_t>(std::bit_cast<uint32_t>(value) >> 16 & 0x8000);
  const float magnitude = std::abs(value);
  if (!(magnitude < 65520)) return sign | (std::isnan(value) ? 0x7e00 : 0x7c00);
  if (magnitude < 0x1p-14F) return sign | static_cast<uint16_t>(std::rint(magnitude * 0x1p24F));
  // This gives the exponent F16's bias, and rounds the mantissa to ten bits with ties to even.
  const uint32_t bits = std::bit_cast<uint32_t>(magnitude) - (112U << 23);
  return sign | static_cast<uint16_t>((bits + 0xfff + (bits >> 13 & 1)) >> 13);
}

// Stores `value` as the nearest number of `type`.
inline void WriteFloat(ElementType type, std::byte* data, int64_t index, float value) {
  if (type == ElementType::kF32) {
    std::memcpy(data + index * sizeof value, &value, sizeof value);
    return;
  }
  const uint16_t bits = type == ElementType::kF16 ? NearestHalf(value) : Bf16FromFloat(value);
  std::memcpy(data + index * sizeof bits, &bits, sizeof bits);
}

}  // namespace rekindle
