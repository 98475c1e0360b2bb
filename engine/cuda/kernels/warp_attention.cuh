// One warp's share of attention on tensor cores, which the prefill and decode kernels all use.
//
// A fragment is the part of a matrix that an mma instruction spreads over a warp's registers. In a
// 16 x 8 fragment of sums, a lane holds rows `lane / 4` and `lane / 4 + 8` (its two "halves"), at
// column `2 * (lane % 4)` and the next. Two adjacent fragments of scores, packed to BF16, are the A
// operand of the next product, so the softmax weights never leave registers.
#pragma once

#include "engine/cuda/kernels/common.cuh"
#include "engine/cuda/kernels/launch.h"

namespace rekindle::cuda {

inline constexpr int kAttentionWarps = 4;
inline constexpr int kAttentionThreads = kAttentionWarps * kWarpLanes;

__device__ __forceinline__ int FragmentRow(int half) { return Lane() / 4 + 8 * half; }
__device__ __forceinline__ int FragmentColumn() { return 2 * (Lane() % 4); }

// Lays out rows of one head in shared memory. A row spans all 32 banks, so the eight rows that
// ldmatrix reads at once would collide. Each row's 16-byte chunks are therefore permuted by the
// row's number.
template <int kHeadSize>
struct SwizzledTile {
  static constexpr int kRowBytes = 2 * kHeadSize;
  static constexpr int kChunks = kRowBytes / 16;

  static __device__ __forceinline__ uint32_t Offset(int row, int chunk) {
    return row * kRowBytes + 16 * (chunk ^ (row & 7));
  }

  // Computes Offset(row + 16 * down, chunk + 2 * right) from Offset(row, chunk), where chunk < 2.
  // If `down` and `right` are constants, the compiler keeps only four addresses in registers.
  static __device__ __forceinline__ uint32_t Step(uint32_t offset, int down, int right) {
    return (offset ^ (32 * (right % 4))) + 128 * (right / 4) + 16 * down * kRowBytes;
  }

  // Starts loading `kRows` contiguous rows with `kThreads` threads. Rows from `valid_rows` on
  // become zeros, because the rest of a block may hold NaN, which a weight of zero would not hide.
  template <int kRows, int kThreads>
  static __device__ __forceinline__ void Load(uint32_t tile, const Bf16* from, int valid_rows,
                                              int thread) {
    constexpr int kRowsAtOnce = kThreads / kChunks;
#pragma unroll
    for (int i = 0; i < kRows / kRowsAtOnce; ++i) {
      const int row = thread / kChunks + i * kRowsAtOnce;
      CopyAsync(tile + Offset(row, thread % kChunks), from + 8 * (thread + i * kThreads),
                row < valid_rows);
    }
  }
};

// Holds a thread block's work, and locates its query rows and their results.
template <int kHeadSize>
struct QueryTile {
  __device__ __forceinline__ QueryTile(const AttentionArgs& args, const AttentionWork* all_work)
      : args(args),
        work(all_work[blockIdx.x / args.kv.kv_heads]),
        kv_head(static_cast<int>(blockIdx.x % args.kv.kv_heads)),
        group(args.kv.heads / args.kv.kv_heads) {}

  __device__ __forceinline__ int TokenOf(int row) const { return (work.first_row + row) / group; }
  __device__ __forceinline__ int PositionOf(int row) const { return work.position + TokenOf(row); }

  // Returns the pool's block at `index` of the sequence, or 0 past the end of the range.
  __device__ __forceinline__ int BlockAt(int index) const {
    return index < work.end_block ? args.tables[work.table + index] : 0;
  }

  // Returns the offset of the row's head in a buffer that has `heads` heads for each token.
  __device__ __forceinline__ int64_t OffsetOf(int row, int heads) const {
    const int head = kv_head * group + (work.first_row + row) % group;
    return (int64_t{work.first_token + TokenOf(row)} * heads + head) * kHeadSize;
  }

  __device__ __forceinline__ const Bf16* Query(int row) const {
    return args.qkv + OffsetOf(row, args.kv.heads + 2 * args.kv.kv_heads);
  }

  // Loads the A operands of the 16 rows from `first_row` on, with zeros for rows past the last.
  __device__ __forceinline__ void LoadFragments(int first_row,
                                                uint32_t (&fragments)[kHeadSize / 16][4]) const {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int row = first_row + FragmentRow(half);
      const bool valid = row < work.rows;
      const Bf16* query = Query(valid ? row : 0) + FragmentColumn();
#pragma unroll
      for (int i = 0; i < kHeadSize / 8; ++i) {
        fragments[i / 2][2 * (i % 2) + half] =
            valid ? *reinterpret_cast<const uint32_t*>(query + 8 * i) : 0;
      }
    }
  }

  // Writes `pair(i)` at column `column + 8 * i` of a row's result, for each i below `kPairs`. If
  // the tile has several ranges, it writes a partial row and `log_sum` for the merge.
  template <int kPairs, typename Pair>
  __device__ __forceinline__ void Store(int row, int column, float log_sum, Pair pair) const {
    if (work.partial < 0) {
      Bf16* to = args.attended + OffsetOf(row, args.kv.heads) + column;
#pragma unroll
      for (int i = 0; i < kPairs; ++i) {
        *reinterpret_cast<uint32_t*>(to + 8 * i) = PackBf16(pair(i).x, pair(i).y);
      }
      return;
    }
    const int slot = (work.partial + row) * args.kv.kv_heads + kv_head;
    if (column == 0) args.partial_log_sums[slot] = log_sum;
    float* to = args.partials + slot * kHeadSize + column;
#pragma unroll
    for (int i = 0; i < kPairs; ++i) *reinterpret_cast<float2*>(to + 8 * i) = pair(i);
  }

  const AttentionArgs& args;
  const AttentionWork work;
  const int kv_head;
  const int group;
};

// Starts loading a prefill tile's queries into a SwizzledTile.
template <int kHeadSize>
__device__ __forceinline__ void LoadQueries(const QueryTile<kHeadSize>& tile, uint32_t to) {
  using Tile = SwizzledTile<kHeadSize>;
  const int chunk = Thread() % Tile::kChunks;
  for (int row = Thread() / Tile::kChunks; row < kPrefillTileRows;
       row += kAttentionThreads / Tile::kChunks) {
    const bool valid = row < tile.work.rows;
    CopyAsync(to + Tile::Offset(row, chunk), tile.Query(valid ? row : 0) + 8 * chunk, valid);
  }
}

// Computes attention with an online softmax, for `kBands` bands of 16 query rows over tiles of
// `kKeys` keys. For each tile, call Score(), Mask() if needed, Softmax() and Accumulate(). Then
// call Finish().
template <int kHeadSize, int kBands, int kKeys>
struct WarpAttention {
  using Tile = SwizzledTile<kHeadSize>;

  __device__ __forceinline__ WarpAttention() {
#pragma unroll
    for (int band = 0; band < kBands; ++band) {
      // The maximum starts finite, so that a row that has seen only masked keys never subtracts
      // one infinity from another.
      row_max[band][0] = row_max[band][1] = -1e30f;
    }
  }

  // `load_query(fragment, band, step)` gives the A operand of columns 16 * step and on.
  template <typename LoadQuery>
  __device__ __forceinline__ void Score(uint32_t keys, LoadQuery load_query) {
    ForEachScore([](float& score, int, int, int) { score = 0; });
    const uint32_t offset = Tile::Offset(Lane() % 8 + 8 * (Lane() / 16), Lane() / 8 % 2);
#pragma unroll
    for (int step = 0; step < kHeadSize / 16; ++step) {
      uint32_t query[kBands][4];
#pragma unroll
      for (int band = 0; band < kBands; ++band) load_query(query[band], band, step);
#pragma unroll
      for (int i = 0; i < kKeys / 16; ++i) {
        uint32_t key[4];
        LoadMatrices(key, keys + Tile::Step(offset, i, step));
#pragma unroll
        for (int band = 0; band < kBands; ++band) {
          MultiplyAdd(scores[band][2 * i], query[band], key[0], key[1]);
          MultiplyAdd(scores[band][2 * i + 1], query[band], key[2], key[3]);
        }
      }
    }
  }

  // Hides from each row the tile's keys after `last_key(row)`.
  template <typename LastKey>
  __device__ __forceinline__ void Mask(LastKey last_key) {
    int last[kBands][2];
    ForEachRow([&](int band, int half) {
      last[band][half] = last_key(16 * band + FragmentRow(half)) - FragmentColumn();
    });
    ForEachScore([&](float& score, int band, int half, int key) {
      if (key > last[band][half]) score = kMinusInfinity;
    });
  }

  // Turns scores into weights relative to each row's new maximum, and rescales the earlier sums.
  __device__ __forceinline__ void Softmax(float log2_scale) {
    ForEachRow([&](int band, int half) {
      float top = row_max[band][half];
      ForEachOfRow(scores[band], half, [&](float& score) { top = fmaxf(top, score); });
      top = ReduceLanes(top, LargestFloat(), 4);
      const float decay = Exp2((row_max[band][half] - top) * log2_scale);
      row_max[band][half] = top;
      ForEachOfRow(output[band], half, [&](float& value) { value *= decay; });
      const float shift = -top * log2_scale;
      float total = sum[band][half] * decay;
      ForEachOfRow(scores[band], half, [&](float& score) {
        score = Exp2(fmaf(score, log2_scale, shift));
        total += score;
      });
      sum[band][half] = total;
#pragma unroll
      for (int i = 0; i < kKeys / 8; ++i) {
        weights[band][i / 2][2 * (i % 2) + half] =
            PackBf16(scores[band][i][2 * half], scores[band][i][2 * half + 1]);
      }
    });
  }

  __device__ __forceinline__ void Accumulate(uint32_t values) {
    const uint32_t offset = Tile::Offset(Lane() % 16, Lane() / 16);
#pragma unroll
    for (int step = 0; step < kKeys / 16; ++step) {
#pragma unroll
      for (int i = 0; i < kHeadSize / 16; ++i) {
        uint32_t value[4];
        LoadMatricesTransposed(value, values + Tile::Step(offset, step, i));
#pragma unroll
        for (int band = 0; band < kBands; ++band) {
          MultiplyAdd(output[band][2 * i], weights[band][step], value[0], value[1]);
          MultiplyAdd(output[band][2 * i + 1], weights[band][step], value[2], value[3]);
        }
      }
    }
  }

  // Calls `emit(row, log_sum, pair)` for this lane's rows below `rows`, where `pair(i)` is the
  // result at column FragmentColumn() + 8 * i. A row that saw no key has zeros and minus infinity.
  template <typename Emit>
  __device__ __forceinline__ void Finish(float log2_scale, int rows, Emit emit) {
    ForEachRow([&](int band, int half) {
      const float total = ReduceLanes(sum[band][half], Sum(), 4);
      const float inverse = total == 0 ? 0 : __fdividef(1, total);
      const int row = 16 * band + FragmentRow(half);
      if (row >= rows) return;
      emit(row, row_max[band][half] * log2_scale + log2f(total), [&](int i) {
        return float2{output[band][i][2 * half] * inverse, output[band][i][2 * half + 1] * inverse};
      });
    });
  }

  template <typename Visit>
  static __device__ __forceinline__ void ForEachRow(Visit visit) {
#pragma unroll
    for (int i = 0; i < 2 * kBands; ++i) visit(i / 2, i % 2);
  }

  template <int kFragments, typename Visit>
  static __device__ __forceinline__ void ForEachOfRow(float (&fragments)[kFragments][4], int half,
                                                      Visit visit) {
#pragma unroll
    for (int i = 0; i < 2 * kFragments; ++i) visit(fragments[i / 2][2 * half + i % 2]);
  }

  // Calls `visit(score, band, half, key)`. The score's key in the tile is `key + FragmentColumn()`.
  template <typename Visit>
  __device__ __forceinline__ void ForEachScore(Visit visit) {
    ForEachRow([&](int band, int half) {
#pragma unroll
      for (int i = 0; i < kKeys / 4; ++i) {
        visit(scores[band][i / 2][2 * half + i % 2], band, half, 8 * (i / 2) + i % 2);
      }
    });
  }

  float output[kBands][kHeadSize / 8][4] = {};
  float sum[kBands][2] = {};  // Each lane sums only its own columns, until Finish().
  float row_max[kBands][2];
  float scores[kBands][kKeys / 8][4];
  uint32_t weights[kBands][kKeys / 16][4];
};

}  // namespace rekindle::cuda
