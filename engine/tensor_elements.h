// Reads single elements of a checkpoint's tensors, which may be unaligned, as floats.
#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstring>

#include "engine/bf16.h"
#include "engine/weight_data.h"

namespace rekindle {

template <typename T>
T ReadUnaligned(const std::byte* data, int64_t index) {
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

}  // namespace rekindle
