#include "engine/check/stored_kv.h"

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <cstring>

#include "core/token.h"
#include "engine/bf16.h"

namespace rekindle {
namespace {

float ScaleOf(std::span<const float> vector) {
  float largest = 0;
  for (const float element : vector) largest = std::max(largest, std::abs(element));
  return FloatFromBf16(Bf16FromFloat(std::max(largest / kLargestCode, kLeastScale)));
}

float Bf16At(const std::byte* array, size_t index) {
  uint16_t bits = 0;
  std::memcpy(&bits, array + index * sizeof bits, sizeof bits);
  return FloatFromBf16(bits);
}

}  // namespace

float ByteRoundingError(std::span<const float> vector) { return ScaleOf(vector) / 2; }

void RoundToBytes(std::span<float> vector) {
  const float scale = ScaleOf(vector);
  for (float& element : vector) element = std::nearbyint(element * (1 / scale)) * scale;
}

void RoundToHalf(std::span<float> vector) {
  for (float& element : vector) {
    const float unit = std::ldexp(1.0F, std::max(std::ilogb(element), -14) - 10);
    element = std::clamp(std::nearbyint(element / unit) * unit, -65504.0F, 65504.0F);
  }
}

void ReadGpuVector(std::span<const std::byte> block, KvType type, size_t index,
                   std::span<float> to) {
  const size_t size = to.size();
  const size_t token = index % kBlockTokens;
  const std::byte* page = &block[(index - token) * KvVectorBytes(type, std::ssize(to))];
  for (size_t i = 0; i < size; ++i) {
    if (type == KvType::k16Bit) {
      to[i] = Bf16At(page, token * size + i);
      continue;
    }
    const auto code = static_cast<int8_t>(page[token * size + i / 16 * 16 + i % 8 * 2 + i / 8 % 2]);
    to[i] = static_cast<float>(code) * Bf16At(page + kBlockTokens * size, token);
  }
}

}  // namespace rekindle
