// The arithmetic that the reference's operations share.
#pragma once

#include <array>
#include <cmath>
#include <numeric>
#include <span>

namespace rekindle::reference {

// Several sums run side by side, because this loop takes most of a self-check's time.
inline double Dot(std::span<const float> a, const float* b) {
  std::array<double, 8> sums = {};
  size_t i = 0;
  for (; i + sums.size() <= a.size(); i += sums.size()) {
    for (size_t j = 0; j < sums.size(); ++j) sums[j] += double{a[i + j]} * b[i + j];
  }
  for (; i < a.size(); ++i) sums[0] += double{a[i]} * b[i];
  return std::reduce(sums.begin(), sums.end());
}

// Divides `x` by its RMS, and multiplies it by scales + scale_offset unless `scales` is empty.
inline void Normalize(std::span<float> x, std::span<const float> scales, float epsilon,
                      float scale_offset = 0) {
  const double rms = std::sqrt(Dot(x, x.data()) / static_cast<double>(x.size()) + epsilon);
  for (size_t i = 0; i < x.size(); ++i) {
    x[i] = static_cast<float>(x[i] / rms * (scales.empty() ? 1 : scales[i] + scale_offset));
  }
}

inline float Sigmoid(double x) { return static_cast<float>(1 / (1 + std::exp(-x))); }
inline float Silu(float x) { return x / (1 + std::exp(-x)); }

}  // namespace rekindle::reference
