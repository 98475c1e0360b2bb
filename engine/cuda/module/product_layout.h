// Rearranges a weight into the layout of tiled_matrix.h.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "engine/cuda/kernels/launch.h"
#include "engine/cuda/kernels/products/tiled_matrix.h"
#include "engine/program/weight.h"
#include "engine/weight_data.h"

namespace rekindle::cuda {

// Returns the matrix's shape and sizes, without its pointers and its factor.
TiledMatrix TiledLayout(const Weight& weight);

// Returns TiledMatrix::factor.
float TiledFactor(const Weight& weight, const WeightData& data);

// Fills `to`, which has the size of one strip. `strip` counts over all experts.
void WriteStrip(const Weight& weight, const WeightData& data, const TiledMatrix& matrix,
                int64_t strip, std::span<std::byte> to);

// Fills `to` with the elements of a kFloat weight from number `first` on.
void ConvertToBf16(const WeightData& data, int64_t first, std::span<Bf16> to);

}  // namespace rekindle::cuda
