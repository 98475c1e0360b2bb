// One warp's share of attention on tensor cores, which the prefill and decode kernels all use.
//
// A fragment is the part of a matrix that an mma instruction spreads over a warp's registers. In a
// 16 x 8 fragment of sums, a lane holds rows `lane / 4` and `lane / 4 + 8` (its two "halves"), at
// column `2 * (lane % 4)` and the next. Two adjacent fragments of scores, packed to BF16, are the A
// operand of the next product, so the softmax weights never leave registers.
#pragma once

#include "engine/cuda/kernels/common.cuh"

namespace rekindle::cuda {

inline constexpr int kAttentionWarps = 4;
inline constexpr int kAttentionThreads = kAttentionWarps * kWarpLanes;

__device__ __forceinline__ int FragmentRow(int half) { return Lane() / 4 + 8 * half; }
__device__ __forceinline__ int FragmentColumn() { return 2 * (Lane() % 4); }

// Lays out rows of one head in shared memory. A row spans all 32 banks, so the eight rows that
// ldmatrix reads at once would collide. Each row's 16-byte chunks are therefore permuted by the
// row's number.
template <int kColumns>
struct SwizzledTile {
  static constexpr int kRowBytes = 2 * kColumns;
  static constexpr int kChunks = kRowBytes / 16;

  static __device__ __forceinline__ uint32_t Offset(int row, int chunk) {
    return row * kRowBytes + 16 * (chunk ^ (row & 7));
  }

  // Computes Offset(row + 16 * down, chunk + 2 * right) from Offset(row, chunk), where chunk < 2.
  // If `down` and `right` are constants, the compiler keeps only four addresses in registers.
  static __device__ __forceinline__ uint32_t Step(uint32_t offset, int down, int right) {
    return (offset ^ (32 * (right % 4))) + 128 * (right / 4) + 16 * down * kRowBytes;
  }

  // Starts loading `kRows` rows, which lie `kStride` elements apart, with `kThreads` threads. A row
  // that fails `is_valid(row)` becomes zeros, because the rest of a block may hold NaN, which a
  // weight of zero would not hide.
  template <int kRows, int kThreads, int kStride = kColumns, typename IsValid>
  static __device__ __forceinline__ void Load(uint32_t tile, const Bf16* from, int thread,
                                              IsValid is_valid) {
    constexpr int kRowsAtOnce = kThreads / kChunks;
    from += 8 * thread + thread / kChunks * (kStride - kColumns);
#pragma unroll
    for (int i = 0; i < kRows / kRowsAtOnce; ++i) {
      const int row = thread / kChunks + i * kRowsAtOnce;
      CopyAsync(tile + Offset(row, thread % kChunks), from + i * kRowsAtOnce * kStride,
                is_valid(row));
    }
  }
};

// Computes attention with an online softmax, for `kBands` bands of 16 query rows over tiles of
// `kKeys` keys. For each tile, call Score(), Mask() if needed, Softmax() and Accumulate(). Then
// call Finish().
//
// The results of a wide head do not fit a warp's registers, so several adjacent warps take
// `kColumns` of it each. Each such "part" has only a term of every score, and the parts add their
// terms with ShareScores() and SumScores().
template <int kColumns, int kBands, int kKeys>
struct WarpAttention {
  // The shared memory through which the scores of a thread block's warps pass.
  static constexpr int kExchangeBytes = kAttentionThreads * kKeys / 8 * sizeof(float4);

  __device__ __forceinline__ WarpAttention() {
#pragma unroll
    for (int band = 0; band < kBands; ++band) {
      // The maximum starts finite, so that a row that has seen only masked keys never subtracts
      // one infinity from another.
      row_max[band][0] = row_max[band][1] = -1e30f;
    }
  }

  // `load_query(fragment, band, step)` gives the A operand of columns 16 * step and on.
  template <typename Tile, typename LoadQuery>
  __device__ __forceinline__ void Score(uint32_t keys, LoadQuery load_query) {
    ForEachScore([](float& score, int, int, int) { score = 0; });
    const uint32_t offset = Tile::Offset(Lane() % 8 + 8 * (Lane() / 16), Lane() / 8 % 2);
#pragma unroll
    for (int step = 0; step < kColumns / 16; ++step) {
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

  // A barrier must come between these two, and another before `exchange` is used again. All parts
  // add in one order, and so get the same bits.
  __device__ __forceinline__ void ShareScores(char* exchange) const {
#pragma unroll
    for (int i = 0; i < kKeys / 8; ++i) {
      const float(&terms)[4] = scores[0][i];
      reinterpret_cast<float4*>(exchange)[i * kAttentionThreads + Thread()] = {terms[0], terms[1],
                                                                               terms[2], terms[3]};
    }
  }
  template <int kParts>
  __device__ __forceinline__ void SumScores(const char* exchange) {
    static_assert(kBands == 1);
    const float4* first =
        reinterpret_cast<const float4*>(exchange) + Warp() / kParts * kParts * kWarpLanes + Lane();
#pragma unroll
    for (int i = 0; i < kKeys / 8; ++i) {
#pragma unroll
      for (int part = 0; part < kParts; ++part) {
        const float4 shared = first[i * kAttentionThreads + part * kWarpLanes];
        const float terms[] = {shared.x, shared.y, shared.z, shared.w};
#pragma unroll
        for (int j = 0; j < 4; ++j)
          scores[0][i][j] = (part == 0 ? -0.0f : scores[0][i][j]) + terms[j];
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

  // Hides from each row the tile's keys before `first_key(row)`.
  template <typename FirstKey>
  __device__ __forceinline__ void MaskBefore(FirstKey first_key) {
    int first[kBands][2];
    ForEachRow([&](int band, int half) {
      first[band][half] = first_key(16 * band + FragmentRow(half)) - FragmentColumn();
    });
    ForEachScore([&](float& score, int band, int half, int key) {
      if (key < first[band][half]) score = kMinusInfinity;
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

  template <typename Tile>
  __device__ __forceinline__ void Accumulate(uint32_t values) {
    const uint32_t offset = Tile::Offset(Lane() % 16, Lane() / 16);
#pragma unroll
    for (int step = 0; step < kKeys / 16; ++step) {
#pragma unroll
      for (int i = 0; i < kColumns / 16; ++i) {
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

  float output[kBands][kColumns / 8][4] = {};
  float sum[kBands][2] = {};  // Each lane sums only its own columns, until Finish().
  float row_max[kBands][2];
  float scores[kBands][kKeys / 8][4];
  uint32_t weights[kBands][kKeys / 16][4];
};

}  // namespace rekindle::cuda
