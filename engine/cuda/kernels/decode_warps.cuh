// Both decode kernels divide a block's keys among their warps, and merge the warps' results, as
// this file defines.
#pragma once

#include "engine/cuda/kernels/launch.h"
#include "engine/cuda/kernels/warp_attention.cuh"

namespace rekindle::cuda {

inline constexpr int kWarpKeys = kBlockTokens / kAttentionWarps;
inline constexpr int kWarpSharedBytes = 16 * 1024;
inline constexpr int kDecodeSharedBytes = kAttentionWarps * kWarpSharedBytes;

// Returns the last key to attend to, counted from this warp's first key in the block at `index`.
__device__ __forceinline__ int LastKeyOfWarp(const AttentionWork& work, int index) {
  return work.position - index * kBlockTokens - Warp() * kWarpKeys;
}

// A warp's result, which it leaves in its part of shared memory once its pipeline is empty.
template <int kHeadSize>
struct WarpResult {
  static __device__ __forceinline__ WarpResult& Of(int warp) {
    static_assert(sizeof(WarpResult) <= kWarpSharedBytes);
    return *reinterpret_cast<WarpResult*>(SharedMemory() + warp * kWarpSharedBytes);
  }

  float2 pairs[kDecodeTileRows][kHeadSize / 2 + 4];  // The padding spreads the rows over the banks.
  float log_sums[kDecodeTileRows];
};

template <int kHeadSize>
__device__ __forceinline__ void MergeWarps(const QueryTile<kHeadSize>& tile) {
  using Result = WarpResult<kHeadSize>;
  for (int i = Thread(); i < tile.work.rows * kHeadSize / 2; i += kAttentionThreads) {
    const int row = i / (kHeadSize / 2);
    const int pair = i % (kHeadSize / 2);
    float top = kMinusInfinity;  // `top` ends up finite, because the first warp has seen a key.
#pragma unroll
    for (int warp = 0; warp < kAttentionWarps; ++warp) {
      top = fmaxf(top, Result::Of(warp).log_sums[row]);
    }
    float total = 0;
    float2 sum = {0, 0};
#pragma unroll
    for (int warp = 0; warp < kAttentionWarps; ++warp) {
      const float weight = Exp2(Result::Of(warp).log_sums[row] - top);
      const float2 part = Result::Of(warp).pairs[row][pair];
      total += weight;
      sum = {sum.x + weight * part.x, sum.y + weight * part.y};
    }
    const float inverse = __fdividef(1, total);
    tile.template Store<1>(row, 2 * pair, top + log2f(total), [&](int) {
      return float2{sum.x * inverse, sum.y * inverse};
    });
  }
}

// Merges and stores the warps' results. Every thread calls it once its warp's pipeline is empty.
template <int kHeadSize>
__device__ __forceinline__ void FinishWarps(const QueryTile<kHeadSize>& tile,
                                            WarpAttention<kHeadSize, 1, kWarpKeys>& attention) {
  WarpResult<kHeadSize>& result = WarpResult<kHeadSize>::Of(Warp());
  attention.Finish(tile.args.log2_scale, tile.work.rows, [&](int row, float log_sum, auto pair) {
    if (FragmentColumn() == 0) result.log_sums[row] = log_sum;
#pragma unroll
    for (int i = 0; i < kHeadSize / 8; ++i) result.pairs[row][4 * i + Lane() % 4] = pair(i);
  });
  __syncthreads();
  MergeWarps(tile);
}

}  // namespace rekindle::cuda
