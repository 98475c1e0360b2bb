// Both prefill kernels that use mma.sync divide a tile of query rows among their warps, and
// multiply it by keys and values in shared memory, as this file defines.
//
// With heads of up to 128, a warp takes 32 rows. With 16, each fragment of K and V would feed only
// one product, and shared memory would limit the tensor cores to half their rate. With wider heads,
// the results of 16 rows and 256 columns are all that a warp has room for.
#pragma once

#include "engine/cuda/kernels/attention/query_tile.cuh"

namespace rekindle::cuda {

inline constexpr int kPrefillResidentBlocks = 2;

template <typename V>
struct PrefillWarp {
  using Tile = SwizzledTile<V::kHeadSize>;
  static constexpr bool kIsWide = V::kHeadSize > 128;
  static constexpr int kColumns = kIsWide ? 256 : V::kHeadSize;
  static constexpr int kParts = V::kHeadSize / kColumns;
  static constexpr int kBands = kIsWide ? 1 : 2;
  static constexpr int kTileRows = kAttentionWarps / kParts * 16 * kBands;
  // A step takes a block's keys, or as many of them as fill 16 KiB.
  static constexpr int kBlockSteps = kIsWide ? V::kHeadSize / 128 : 1;
  static constexpr int kKeys = kBlockTokens / kBlockSteps;
  using Attention = WarpAttention<kColumns, kBands, kKeys>;

  // The registers have room for this many columns of a warp's queries. The start of shared memory
  // holds the others, or the parts' scores if there are no others.
  static constexpr int kHeldColumns = kIsWide ? V::kHeadSize / 2 : 0;
  static constexpr int kSharedBytes =
      kParts > 1 ? Attention::kExchangeBytes : kTileRows* Tile::kRowBytes;

  static __device__ __forceinline__ int FirstRow() { return Warp() / kParts * 16 * kBands; }
  static __device__ __forceinline__ int FirstColumn() { return Warp() % kParts * kColumns; }

  // Starts loading the queries. Those that go to shared memory join the next group of copies.
  __device__ __forceinline__ explicit PrefillWarp(const QueryTile<V>& tile)
      : tile(tile), first_position(tile.PositionOf(FirstRow())) {
    if constexpr (kHeldColumns > 0) tile.LoadFragments(FirstRow(), FirstColumn(), queries);
    if constexpr (kHeldColumns < kColumns) {
      const int chunk = Thread() % Tile::kChunks;
      for (int row = Thread() / Tile::kChunks; row < kTileRows;
           row += kAttentionThreads / Tile::kChunks) {
        const bool valid = row < tile.work.rows;
        CopyAsync(SharedAddress() + Tile::Offset(row, chunk),
                  tile.Query(valid ? row : 0) + 8 * chunk, valid);
      }
    }
  }

  // A step calls these two in turn, each after a barrier of the thread block.
  __device__ __forceinline__ void TakeKeys(uint32_t keys, int step) {
    const uint32_t offset = Tile::Offset(FirstRow() + Lane() % 16, Lane() / 16);
    attention.template Score<Tile>(
        keys + 2 * FirstColumn(), [&](uint32_t(&fragment)[4], int band, int right) {
          if (16 * right < kHeldColumns) {
#pragma unroll
            for (int i = 0; i < 4; ++i) fragment[i] = queries[right][i];
          } else {
            LoadMatrices(fragment, SharedAddress() + Tile::Step(offset, band, right));
          }
        });
    if constexpr (kParts > 1) {
      attention.ShareScores(SharedMemory());
    } else {
      Weigh(step * kKeys);
    }
  }
  __device__ __forceinline__ void TakeValues(uint32_t values, int step) {
    if constexpr (kParts > 1) {
      attention.template SumScores<kParts>(SharedMemory());
      Weigh(step * kKeys);
    }
    attention.template Accumulate<Tile>(values + 2 * FirstColumn());
  }

  __device__ __forceinline__ void Weigh(int first_key) {
    const auto position_of = [&](int row) { return tile.PositionOf(FirstRow() + row); };
    if (first_key + kKeys - 1 > first_position) {
      attention.Mask([&](int row) { return position_of(row) - first_key; });
    }
    tile.MaskWindow(attention, first_key, first_position, position_of);
    attention.Softmax(tile.args.log2_scale);
  }

  // The work is read from memory again, because the loop has no registers to spare for it.
  __device__ __forceinline__ void Finish(const AttentionWork* all_work) {
    QueryTile<V>(tile.args, all_work).StoreWarp(attention, FirstRow(), FirstColumn());
  }

  const QueryTile<V>& tile;
  const int first_position;
  uint32_t queries[kHeldColumns > 0 ? kHeldColumns / 16 : 1][4];
  Attention attention;
};

}  // namespace rekindle::cuda
