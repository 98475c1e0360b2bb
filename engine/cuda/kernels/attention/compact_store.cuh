// Applies the Hadamard rotation ("mixing") of engine/program/kv_layout.h, and quantises and stores
// 8-bit KV. A thread holds eight elements from each half of a head, so head_size / 16 adjacent
// lanes share a head. The whole warp must make each call.
#pragma once

#include "engine/cuda/kernels/attention/kv_pages.cuh"
#include "engine/program/kv_layout.h"

namespace rekindle::cuda {

__device__ __forceinline__ void Butterfly(float& a, float& b) {
  const float sum = a + b;
  b = a - b;
  a = sum;
}

// Does the steps of a Walsh-Hadamard transform that stay within half a head.
__device__ __forceinline__ void MixHalf(Octet& x, int lanes_per_head) {
#pragma unroll
  for (int gap = 1; gap < 8; gap *= 2) {
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      if ((i & gap) == 0) Butterfly(x.at[i], x.at[i | gap]);
    }
  }
  for (int mask = 1; mask < lanes_per_head; mask *= 2) {
    const float sign = (Lane() & mask) == 0 ? 1.0f : -1.0f;
#pragma unroll
    for (int i = 0; i < 8; ++i) x.at[i] = fmaf(x.at[i], sign, ShuffleXor(x.at[i], mask));
  }
}

// Rotates a head if `wanted` is set. Other lanes still call it, to take part in the shuffles.
__device__ __forceinline__ void Mix(Octet& low, Octet& high, int head_size, bool wanted) {
  Octet first = low;
  Octet second = high;
  MixHalf(first, head_size / 16);
  MixHalf(second, head_size / 16);
  if (!wanted) return;
  const float factor = rsqrtf(static_cast<float>(head_size));
#pragma unroll
  for (int i = 0; i < 8; ++i) {
    low.at[i] = (first.at[i] + second.at[i]) * factor;
    high.at[i] = (first.at[i] - second.at[i]) * factor;
  }
}

// Returns the 8-bit codes of elements 2 * pair and 2 * pair + 1, in bytes 0 and 2.
__device__ __forceinline__ uint32_t CodesOf(const Octet& x, int pair, float inverse_scale) {
  const auto code = [&](int i) {
    // Adding 1.5 * 2^23 rounds to an integer, which is left in the low bits.
    return __float_as_uint(fmaf(x.at[i], inverse_scale, 0x1.8p23f)) & 0xff;
  };
  return code(2 * pair) | code(2 * pair + 1) << 16;
}

// Quantises one token's head into `head`, unless that is null. Rounding a scale to BF16 shrinks it
// by less than 2^-8, so no code exceeds kLargestCode.
__device__ __forceinline__ void StoreCompact(char* head, int token, int head_size, const Octet& low,
                                             const Octet& high) {
  const int lanes_per_head = head_size / 16;
  float largest = 0;
#pragma unroll
  for (int i = 0; i < 8; ++i) largest = fmaxf(largest, fmaxf(fabsf(low.at[i]), fabsf(high.at[i])));
  largest = ReduceLanes(largest, LargestFloat(), lanes_per_head);
  const uint32_t scale = PackBf16(0, fmaxf(largest * (1 / kLargestCode), kLeastScale));
  const float inverse_scale = __fdividef(1, __uint_as_float(scale));

  // Two neighbouring lanes hold 16 elements of each half. The first lane stores those of the low
  // half, and the second those of the high half.
  const int lane = Lane() % lanes_per_head;
  const bool is_second = lane % 2 == 1;
  uint32_t words[4];
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    const uint32_t lows = CodesOf(low, i, inverse_scale);
    const uint32_t highs = CodesOf(high, i, inverse_scale);
    const uint32_t taken = ShuffleXor(is_second ? lows : highs, 1);
    words[i] = is_second ? taken | highs << 8 : lows | taken << 8;
  }
  if (head == nullptr) return;
  const int column = lane / 2 * 16 + (is_second ? head_size / 2 : 0);
  *reinterpret_cast<uint4*>(head + token * head_size + column) = {words[0], words[1], words[2],
                                                                  words[3]};
  if (lane == 0) {
    reinterpret_cast<Bf16*>(head + kBlockTokens * head_size)[token] =
        static_cast<Bf16>(scale >> 16);
  }
}

}  // namespace rekindle::cuda
