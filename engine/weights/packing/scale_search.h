// Finds the scales and the codes with which packed weights are closest to the original ones.
#pragma once

#include <array>
#include <cstdint>
#include <span>

#include "engine/program/weight.h"

namespace rekindle {

// This many rows are packed together, each in a SIMD lane of its own. No sum crosses lanes and no
// multiplication is fused with an addition, so the result is the same with any instruction set.
inline constexpr int kTileRows = 16;

template <typename T>
using TileColumn = std::array<T, kTileRows>;

// Packs one group of columns of kTileRows rows into kFp8, kInt8 or kInt4, and returns each row's
// scale. The scales of the integer formats are BF16 numbers, and a row's scale is NaN if one of its
// values is not finite. `values` are overwritten. `importance` weighs each column's squared error.
// `codes` receives the bits of each code in the low byte of an integer.
TileColumn<float> PackGroup(WeightFormat format, std::span<TileColumn<float>> values,
                            std::span<const float> importance,
                            std::span<TileColumn<int32_t>> codes);

}  // namespace rekindle
