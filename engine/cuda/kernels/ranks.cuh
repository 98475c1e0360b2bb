// Turns scores into integers that sort as they do, so that every comparison is a total order.
#pragma once

#include <cstdint>

#include "engine/cuda/kernels/common.cuh"

namespace rekindle::cuda {

// NaN counts as minus infinity, and minus zero as zero.
__device__ __forceinline__ float Clean(float logit) { return fmaxf(logit, kMinusInfinity) + 0.0f; }

// Maps a clean logit to a key: an integer above zero that sorts as the logit does.
__device__ __forceinline__ uint32_t KeyOf(float logit) {
  const uint32_t bits = __float_as_uint(logit);
  return (bits >> 31) != 0 ? ~bits : bits | 0x80000000u;
}
__device__ __forceinline__ float LogitOf(uint32_t key) {
  return __uint_as_float((key >> 31) != 0 ? key & 0x7fffffffu : ~key);
}

// Packs a clean logit's key and its index, so that a higher logit wins, and then a lower index.
using Rank = unsigned long long;
__device__ __forceinline__ Rank RankOf(float logit, int index) {
  return Rank{KeyOf(logit)} << 32 | static_cast<uint32_t>(~index);
}
__device__ __forceinline__ float LogitOfRank(Rank rank) {
  return LogitOf(static_cast<uint32_t>(rank >> 32));
}
__device__ __forceinline__ int IndexOfRank(Rank rank) { return static_cast<int>(~rank); }

}  // namespace rekindle::cuda
