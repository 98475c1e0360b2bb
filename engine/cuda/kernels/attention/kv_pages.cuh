// Locates a head's KV in a page of the pool, and widens 8-bit KV to BF16.
//
// With 8 bits, a head is [kBlockTokens][head_size] bytes, followed by [kBlockTokens] BF16 scales.
// Each run of 16 elements is stored in the order 0, 8, 1, 9 and so on. The order suits ldmatrix,
// which loads keys plainly and values transposed: bytes 0 and 2 of a loaded word are then one
// register of an mma's B operand, and bytes 1 and 3 are another.
#pragma once

#include "engine/cuda/kernels/attention/attention_launch.h"
#include "engine/cuda/kernels/common.cuh"

namespace rekindle::cuda {

// Returns the [kBlockTokens][head_size] 16-bit keys of one head. The head's values lie
// ValuesOffset() elements further on.
__device__ __forceinline__ Bf16* KeysOf(const KvLayer& kv, int page, int kv_head) {
  return kv.data + page * kv.block_stride + kv_head * kBlockTokens * kv.head_size;
}
__device__ __forceinline__ int ValuesOffset(const KvLayer& kv) {
  return kv.kv_heads * kBlockTokens * kv.head_size;
}

// Returns one 8-bit head. The value heads are numbered after the key heads.
__device__ __forceinline__ char* CompactHead(const KvLayer& kv, int page, int head) {
  return reinterpret_cast<char*>(kv.data + page * kv.block_stride) +
         head * kBlockTokens * (kv.head_size + 2);
}
// Returns the distance in bytes from the start of an 8-bit head to one token's scale.
__device__ __forceinline__ int ScaleOffset(int head_size, int token) {
  return kBlockTokens * head_size + 2 * token;
}

// Converts the signed bytes 0 and 2 to a pair of BF16, exactly. A byte's low seven bits, x, are put
// into the mantissa of the number 128, which gives 128 + x. Then 128 is subtracted, or 256 if the
// byte's sign bit is set. The conversion instructions would have at most a quarter of the rate, and
// take one element each.
__device__ __forceinline__ uint32_t WidenEven(uint32_t bytes) {
  constexpr uint32_t kOnes = 0x3f803f80;
  return MultiplyAddPairs(MaskAndSet(bytes, 0x007f007f, 0x43004300), kOnes,
                          MaskAndSet(bytes, 0x00800080, 0xc300c300));
}
__device__ __forceinline__ uint32_t WidenOdd(uint32_t bytes) { return WidenEven(bytes >> 8); }

// Returns the first or the second half of a run of 16 codes as BF16, times the BF16 `scale`.
__device__ __forceinline__ uint4 WidenHalf(const uint4& bytes, int half, uint32_t scale) {
  const auto scaled = [&](uint32_t word) {
    return MultiplyAddPairs(WidenEven(word >> 8 * half), scale * 0x10001, 0);
  };
  return {scaled(bytes.x), scaled(bytes.y), scaled(bytes.z), scaled(bytes.w)};
}

}  // namespace rekindle::cuda
