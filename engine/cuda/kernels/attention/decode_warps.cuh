// Both decode kernels divide a range's keys among their warps, and merge the warps' results, as
// this file defines.
//
// In each step, a warp takes 16 keys and up to 128 columns. So two or four warps share a wider
// head, and each needs as many registers, and keeps as many bytes in flight, as with a head of 128.
#pragma once

#include "engine/cuda/kernels/attention/query_tile.cuh"

namespace rekindle::cuda {

inline constexpr int kDecodeTileRows = 16;
inline constexpr int kDecodeResidentBlocks = 3;
inline constexpr int kWarpKeys = kBlockTokens / kAttentionWarps;
inline constexpr int kWarpSharedBytes = 16 * 1024;

template <typename V>
struct DecodeWarp {
  static constexpr int kColumns = V::kHeadSize < 128 ? V::kHeadSize : 128;
  // The warps that share a head, and so also the steps that a block takes.
  static constexpr int kParts = V::kHeadSize / kColumns;
  using Attention = WarpAttention<kColumns, 1, kWarpKeys>;

  // Shared memory starts with the warps' pipelines. The parts' scores follow in two buffers, which
  // take turns so that a step needs only one barrier.
  static constexpr int kExchangeAt = kAttentionWarps * kWarpSharedBytes;
  static constexpr int kSharedBytes =
      kExchangeAt + (kParts > 1 ? 2 * Attention::kExchangeBytes : 0);

  // A warp's result, which it leaves in its part of shared memory once its pipeline is empty.
  struct Result {
    float2 pairs[kDecodeTileRows]
                [kColumns / 2 + 4];  // The padding spreads the rows over the banks.
    float log_sums[kDecodeTileRows];
  };
  static __device__ __forceinline__ Result& ResultOf(int warp) {
    static_assert(sizeof(Result) <= kWarpSharedBytes);
    return *reinterpret_cast<Result*>(SharedMemory() + warp * kWarpSharedBytes);
  }

  static __device__ __forceinline__ int FirstColumn() { return Warp() % kParts * kColumns; }
  // Returns the position of this warp's first key in a step. Steps count from position 0.
  static __device__ __forceinline__ int FirstKey(int step) {
    return step * (kBlockTokens / kParts) + Warp() / kParts * kWarpKeys;
  }
  static __device__ __forceinline__ int FirstKeyInBlock(int step) {
    return FirstKey(step % kParts);
  }

  // Returns whether the token attends to a key, which is counted from FirstKey(step).
  static __device__ __forceinline__ bool Sees(const QueryTile<V>& tile, int step, int key) {
    const int last = tile.work.position - FirstKey(step);
    return key <= last && (!V::kWindowed || key > last - tile.args.window_tokens);
  }

  // Turns this warp's scores, or its terms of them, into weights. Every thread must call it.
  static __device__ __forceinline__ void Weigh(const QueryTile<V>& tile, Attention& attention,
                                               int step) {
    if constexpr (kParts > 1) {
      char* exchange = SharedMemory() + kExchangeAt + step % 2 * Attention::kExchangeBytes;
      attention.ShareScores(exchange);
      __syncthreads();
      attention.template SumScores<kParts>(exchange);
    }
    const int last = tile.work.position - FirstKey(step);
    attention.Mask([&](int) { return last; });
    if (V::kWindowed) attention.MaskBefore([&](int) { return last - tile.args.window_tokens + 1; });
    attention.Softmax(tile.args.log2_scale);
  }

  // Merges and stores the warps' results. Every thread calls it once its warp's pipeline is empty.
  static __device__ __forceinline__ void Finish(const QueryTile<V>& tile, Attention& attention) {
    Result& result = ResultOf(Warp());
    attention.Finish(tile.args.log2_scale, tile.work.rows, [&](int row, float log_sum, auto pair) {
      if (FragmentColumn() == 0) result.log_sums[row] = log_sum;
#pragma unroll
      for (int i = 0; i < kColumns / 8; ++i) result.pairs[row][4 * i + Lane() % 4] = pair(i);
    });
    __syncthreads();
    for (int i = Thread(); i < tile.work.rows * V::kHeadSize / 2; i += kAttentionThreads) {
      MergePair(tile, i / (V::kHeadSize / 2), i % (V::kHeadSize / 2));
    }
  }

  static __device__ __forceinline__ void MergePair(const QueryTile<V>& tile, int row, int pair) {
    const int part = pair / (kColumns / 2) % kParts;
    float top = kMinusInfinity;  // `top` ends up finite, because some warp has seen a key.
#pragma unroll
    for (int warp = 0; warp < kAttentionWarps; warp += kParts) {
      top = fmaxf(top, ResultOf(warp + part).log_sums[row]);
    }
    float total = 0;
    float2 sum = {0, 0};
#pragma unroll
    for (int warp = 0; warp < kAttentionWarps; warp += kParts) {
      const float weight = Exp2(ResultOf(warp + part).log_sums[row] - top);
      const float2 term = ResultOf(warp + part).pairs[row][pair % (kColumns / 2)];
      total += weight;
      sum = {sum.x + weight * term.x, sum.y + weight * term.y};
    }
    const float inverse = __fdividef(1, total);
    tile.template Store<1>(row, 2 * pair, top + log2f(total), [&](int) {
      return float2{sum.x * inverse, sum.y * inverse};
    });
  }
};

}  // namespace rekindle::cuda
