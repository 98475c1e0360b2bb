// Conversions between float and BF16. A BF16 value is the upper 16 bits of a float.
#pragma once

#include <bit>
#include <cstdint>

namespace rekindle {

inline float FloatFromBf16(uint16_t bits) { return std::bit_cast<float>(uint32_t{bits} << 16); }

// Rounds to the nearest BF16 value, and to the even one in a tie.
inline uint16_t Bf16FromFloat(float value) {
  const auto bits = std::bit_cast<uint32_t>(value);
  if ((bits & 0x7fffffff) > 0x7f800000) return 0x7fff;  // Rounding could make NaN an infinity.
  return static_cast<uint16_t>((bits + 0x7fff + (bits >> 16 & 1)) >> 16);
}

}  // namespace rekindle
