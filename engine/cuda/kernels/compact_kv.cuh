// Locates the pages of 8-bit KV, and widens their bytes to BF16.
//
// A page is [kBlockTokens][head_size] bytes, followed by [kBlockTokens] BF16 scales. Each run of 16
// elements is stored in the order 0, 8, 1, 9 and so on. The order suits ldmatrix, which loads keys
// plainly and values transposed: bytes 0 and 2 of a loaded word are then one register of an mma's B
// operand, and bytes 1 and 3 are another.
#pragma once

#include "engine/cuda/kernels/common.cuh"

namespace rekindle::cuda {

// Returns one head's page in a block. The value heads are numbered after the key heads.
__device__ __forceinline__ char* CompactPage(const KvLayer& kv, int block, int head) {
  return reinterpret_cast<char*>(kv.data + block * kv.block_stride) +
         head * kBlockTokens * (kv.head_size + 2);
}

// Converts the signed bytes 0 and 2 to a pair of BF16, exactly. A byte's low seven bits, x, are put
// into the mantissa of the number 128, which gives 128 + x. Then 128 is subtracted, or 256 if the
// byte's sign bit is set. The conversion instructions would have at most a quarter of the rate, and
// take one element each.
__device__ __forceinline__ uint32_t WidenEven(uint32_t bytes) {
  constexpr uint32_t kOnes = 0x3f803f80;
  return MultiplyAddPairs((bytes & 0x007f007f) | 0x43004300, kOnes,
                          (bytes & 0x00800080) | 0xc300c300);
}
__device__ __forceinline__ uint32_t WidenOdd(uint32_t bytes) { return WidenEven(bytes >> 8); }

}  // namespace rekindle::cuda
