// A weight's content in host memory, on its way from a checkpoint to a device. Readers turn every
// checkpoint format into this one layout, so a device knows no checkpoint format.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

namespace rekindle {

enum class ElementType { kBf16, kF16, kF32 };

constexpr int64_t ElementBytes(ElementType type) { return type == ElementType::kF32 ? 4 : 2; }

// The Weight that this belongs to gives its shape and its encoding. Below, `rows` counts the rows
// of all experts, which follow one another.
struct WeightData {
  // For kFloat, this is the type of the elements. Otherwise it is the type of the scales, which is
  // kF32 for kFp8, and kBf16 or kF16 for kInt8 and kInt4. For kMxfp4 it has no meaning.
  ElementType type = ElementType::kBf16;
  // [rows][columns] elements or codes. Two 4-bit codes share a byte, with the first in its low
  // half.
  std::vector<std::byte> values{};
  // [rows][groups] finite numbers. For kMxfp4, each is a byte e below 255 that means 2^(e - 127).
  std::vector<std::byte> scales{};
  // [rows][groups] zero points from 0 to 15, if the encoding has them.
  std::vector<uint8_t> zeros{};
  // [matrices][columns] if the encoding reorders inputs: the input that each column multiplies.
  std::vector<int32_t> input_order{};
};

}  // namespace rekindle
