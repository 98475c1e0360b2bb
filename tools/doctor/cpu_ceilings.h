// What the machine can do at best, with its widest SIMD instructions on `threads` threads.
#pragma once

#include <cstddef>
#include <span>

namespace rekindle {

// Single precision, on registers alone.
double MeasureFlopsPerSecond(int threads);

// The best of several ways to read `memory`, which should be resident and larger than the caches.
double MeasureReadBytesPerSecond(std::span<const std::byte> memory, int threads);

}  // namespace rekindle
