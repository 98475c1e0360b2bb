// Finds the work, the queries and the KV of an attention kernel's thread block, and stores its
// results.
#pragma once

#include "engine/cuda/kernels/attention/attention_launch.h"
#include "engine/cuda/kernels/attention/warp_attention.cuh"

namespace rekindle::cuda {

// What an attention kernel is compiled for. Without kWindowed it ignores the arguments'
// `window_tokens` and `table_stride`.
template <int kHead, bool kWindow>
struct Variant {
  static constexpr int kHeadSize = kHead;
  static constexpr bool kWindowed = kWindow;
};

// Returns `visit(variant)`. Wide heads have only the variant with a window: they spend so much on
// each key that its test costs them nothing.
template <typename Visit>
AttentionKernel VisitVariant(int head_size, bool has_window, Visit visit) {
  if (head_size == 64) return has_window ? visit(Variant<64, true>()) : visit(Variant<64, false>());
  if (head_size == 256) return visit(Variant<256, true>());
  if (head_size == 512) return visit(Variant<512, true>());
  return has_window ? visit(Variant<128, true>()) : visit(Variant<128, false>());
}

// Returns the part of a softmax that a head's sink leaves to the keys. `log_sum` is log2 of the
// keys' denominator.
__device__ __forceinline__ float ShareBesideSink(const AttentionArgs& args, int head,
                                                 float log_sum) {
  if (args.sinks == nullptr) return 1;
  return __fdividef(1, 1 + Exp2(args.sinks[head] * kLog2E - log_sum));
}

template <typename V>
struct QueryTile {
  __device__ __forceinline__ QueryTile(const AttentionArgs& args, const AttentionWork* all_work)
      : args(args),
        work(all_work[blockIdx.x / args.kv.kv_heads]),
        kv_head(static_cast<int>(blockIdx.x % args.kv.kv_heads)),
        group(args.kv.heads / args.kv.kv_heads) {}

  __device__ __forceinline__ int TokenOf(int row) const { return (work.first_row + row) / group; }
  __device__ __forceinline__ int PositionOf(int row) const { return work.position + TokenOf(row); }
  __device__ __forceinline__ int HeadOf(int row) const {
    return kv_head * group + (work.first_row + row) % group;
  }

  // Returns the page of the sequence's block `index`, which must lie in the range.
  __device__ __forceinline__ int PageOf(int index) const {
    return args.tables[work.table + index * (V::kWindowed ? args.table_stride : 1)];
  }
  // Does the same, but returns 0 past the end of the range.
  __device__ __forceinline__ int PageAt(int index) const {
    return index < work.end_block ? PageOf(index) : 0;
  }

  // Returns the offset of the row's head in a buffer that has `width` elements for each token.
  __device__ __forceinline__ int64_t OffsetOf(int row, int width) const {
    return int64_t{work.first_token + TokenOf(row)} * width + HeadOf(row) * V::kHeadSize;
  }

  __device__ __forceinline__ const Bf16* Query(int row) const {
    return args.qkv + OffsetOf(row, args.qkv_width);
  }

  // Loads the A operands of the 16 rows from `first_row` on, with zeros for rows past the last.
  template <int kSteps>
  __device__ __forceinline__ void LoadFragments(int first_row, int first_column,
                                                uint32_t (&fragments)[kSteps][4]) const {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int row = first_row + FragmentRow(half);
      const bool valid = row < work.rows;
      const Bf16* query = Query(valid ? row : 0) + first_column + FragmentColumn();
#pragma unroll
      for (int i = 0; i < 2 * kSteps; ++i) {
        fragments[i / 2][2 * (i % 2) + half] =
            valid ? *reinterpret_cast<const uint32_t*>(query + 8 * i) : 0;
      }
    }
  }

  // Writes `pair(i)` at column `column + 8 * i` of a row's result, for each i below `kPairs`. If
  // the tile has several ranges, it writes a partial row and `log_sum`, and leaves the sink to the
  // merge.
  template <int kPairs, typename Pair>
  __device__ __forceinline__ void Store(int row, int column, float log_sum, Pair pair) const {
    if (work.partial < 0) {
      const float share = ShareBesideSink(args, HeadOf(row), log_sum);
      Bf16* to = args.attended + OffsetOf(row, args.kv.heads * V::kHeadSize) + column;
#pragma unroll
      for (int i = 0; i < kPairs; ++i) {
        *reinterpret_cast<uint32_t*>(to + 8 * i) = PackBf16(pair(i).x * share, pair(i).y * share);
      }
      return;
    }
    const int slot = (work.partial + row) * args.kv.kv_heads + kv_head;
    if (column == 0) args.partial_log_sums[slot] = log_sum;
    float* to = args.partials + slot * V::kHeadSize + column;
#pragma unroll
    for (int i = 0; i < kPairs; ++i) *reinterpret_cast<float2*>(to + 8 * i) = pair(i);
  }

  // Finishes and stores the results of a warp whose rows and columns start as given.
  template <int kColumns, int kBands, int kKeys>
  __device__ __forceinline__ void StoreWarp(WarpAttention<kColumns, kBands, kKeys>& attention,
                                            int first_row, int first_column) const {
    attention.Finish(
        args.log2_scale, work.rows - first_row, [&](int row, float log_sum, auto pair) {
          Store<kColumns / 8>(first_row + row, first_column + FragmentColumn(), log_sum, pair);
        });
  }

  // Masks those of a warp's keys, from `first_key` on, that have left its rows' windows.
  // `first_position` is position_of(0).
  template <int kColumns, int kBands, int kKeys, typename RowPosition>
  __device__ __forceinline__ void MaskWindow(WarpAttention<kColumns, kBands, kKeys>& attention,
                                             int first_key, int first_position,
                                             RowPosition position_of) const {
    if (V::kWindowed && first_position + 16 * kBands - args.window_tokens > first_key) {
      attention.MaskBefore(
          [&](int row) { return position_of(row) - args.window_tokens + 1 - first_key; });
    }
  }

  const AttentionArgs& args;
  const AttentionWork work;
  const int kv_head;
  const int group;
};

}  // namespace rekindle::cuda
