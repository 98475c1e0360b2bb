// Helpers for comparing the KV that a device has stored with the reference's.
#pragma once

#include <cstddef>
#include <span>

#include "engine/kv_type.h"

namespace rekindle {

// Returns the most by which storing `vector` in 8 bits may change an element, which is half of its
// scale.
float ByteRoundingError(std::span<const float> vector);

// Rounds `vector` to the values that it would have after being stored in 8 bits.
void RoundToBytes(std::span<float> vector);

// Reads vector `index` of a block that is laid out as `Gpu` documents it. `to` has a head's size.
void ReadGpuVector(std::span<const std::byte> block, KvType type, size_t index,
                   std::span<float> to);

}  // namespace rekindle
