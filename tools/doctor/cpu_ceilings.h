// Measures the most that the CPU can do, with its widest SIMD instructions on `threads` threads.
#pragma once

#include <cstddef>
#include <span>

namespace rekindle {

// Returns the rate of single-precision multiply-adds that touch only registers. Each counts as two
// operations.
double MeasureFlopsPerSecond(int threads);

// Returns the best rate of several ways to read `memory`, which should be resident and larger than
// the CPU's caches.
double MeasureReadBytesPerSecond(std::span<const std::byte> memory, int threads);

}  // namespace rekindle
