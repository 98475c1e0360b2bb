// Helpers for comparing the KV that a device has stored with the reference's.
#pragma once

#include <cstddef>
#include <span>

#include "engine/program/kv_layout.h"

namespace rekindle {

// Returns the most by which storing `vector` in 8 bits may change an element, which is half of its
// scale.
float ByteRoundingError(std::span<const float> vector);

// Rounds `vector` to the values that it would have after being stored in 8 bits.
void RoundToBytes(std::span<float> vector);

// Rounds `vector` to F16, as the CPU stores it. What is too large becomes the largest finite value.
void RoundToHalf(std::span<float> vector);

// Reads one key or value of one head into `to`, which has a head's size. `block` has the layout in
// engine/cuda/gpu.h, and `index` counts such vectors from its start.
void ReadGpuVector(std::span<const std::byte> block, KvType type, size_t index,
                   std::span<float> to);

}  // namespace rekindle
