// Prefill attention over 8-bit KV. It divides its work and multiplies as prefill_attention.cu does.
//
// All four warps multiply by the same keys, so the thread block widens and scales each page once,
// into a BF16 tile in shared memory. Keys and values take turns: while the keys' tile is
// multiplied, the values' page is widened and the next page of keys is loaded, and vice versa.
#include "engine/cuda/kernels/compact_kv.cuh"
#include "engine/cuda/kernels/launch.h"
#include "engine/cuda/kernels/warp_attention.cuh"

namespace rekindle::cuda {
namespace {

constexpr int kWarpRows = kPrefillTileRows / kAttentionWarps;

// Moves one "side", which is the keys or the values, through shared memory. That memory holds the
// queries first, and then each side's BF16 tile and 8-bit page.
template <int kHeadSize>
struct Side {
  using Tile = SwizzledTile<kHeadSize>;
  static constexpr int kCodeBytes = kBlockTokens * kHeadSize;
  static constexpr int kScaleBytes = kBlockTokens * sizeof(Bf16);

  // Side 0 is the keys and side 1 the values.
  static __host__ __device__ constexpr int TileAt(int side) {
    return kPrefillTileRows * Tile::kRowBytes + side * (3 * kCodeBytes + kScaleBytes);
  }
  static __host__ __device__ constexpr int PageAt(int side) {
    return TileAt(side) + 2 * kCodeBytes;
  }

  static __device__ __forceinline__ void Load(int side, const char* page) {
    const uint32_t to = SharedAddress() + PageAt(side) + 16 * Thread();
    const char* from = page + 16 * Thread();
#pragma unroll
    for (int at = 0; at < kCodeBytes; at += 16 * kAttentionThreads) {
      CopyAsync(to + at, from + at, true);
    }
    if (Thread() < kScaleBytes / 16) CopyAsync(to + kCodeBytes, from + kCodeBytes, true);
    CommitCopies();
  }

  // Rows from `valid_rows` on become zeros, because their scales may be NaN.
  static __device__ __forceinline__ void Widen(int side, int valid_rows) {
    const char* page = SharedMemory() + PageAt(side);
    char* tile = SharedMemory() + TileAt(side);
#pragma unroll 1
    for (int chunk = Thread(); chunk < kCodeBytes / 16; chunk += kAttentionThreads) {
      const int row = chunk / (kHeadSize / 16);
      const int column = 2 * (chunk % (kHeadSize / 16));
      const uint4 bytes = reinterpret_cast<const uint4*>(page)[chunk];
      const uint32_t scale =
          row < valid_rows ? reinterpret_cast<const Bf16*>(page + kCodeBytes)[row] : 0;
      const auto scaled = [&](uint32_t word) {
        return MultiplyAddPairs(WidenEven(word), scale * 0x10001, 0);
      };
#pragma unroll
      for (int turn = 0; turn < 2; ++turn) {
        // Chunks 128 bytes apart share banks, so their threads write their halves in opposite
        // orders.
        const int half = turn ^ (column / 8);
        *reinterpret_cast<uint4*>(tile + Tile::Offset(row, column + half)) = {
            scaled(bytes.x >> 8 * half), scaled(bytes.y >> 8 * half), scaled(bytes.z >> 8 * half),
            scaled(bytes.w >> 8 * half)};
      }
    }
  }
};

template <int kHeadSize>
__global__ void __launch_bounds__(kAttentionThreads, kPrefillResidentBlocks)
    CompactPrefillAttention(AttentionArgs args, const AttentionWork* all_work) {
  using Tile = SwizzledTile<kHeadSize>;
  using Sides = Side<kHeadSize>;
  AwaitPriorKernel();
  const QueryTile<kHeadSize> tile(args, all_work);
  const AttentionWork& work = tile.work;
  const int end_key = tile.PositionOf(work.rows - 1) + 1;
  const uint32_t queries = SharedAddress();

  const auto block_at = [&](int index) {
    return index < work.end_block ? args.tables[work.table + index] : -1;
  };
  const auto load = [&](int side, int block) {
    if (block < 0) return;
    Sides::Load(side, CompactPage(args.kv, block, side * args.kv.kv_heads + tile.kv_head));
  };
  // Widens one side's page of the block at `index`, and starts loading the other side's page of
  // `block`. After the barrier, this side's page has arrived and no warp reads its tile. The other
  // side's tile is complete, and no warp reads its page.
  const auto advance = [&](int side, int index, int block) {
    WaitForCopies<0>();
    __syncthreads();
    load(1 - side, block);
    if (index < work.end_block) Sides::Widen(side, end_key - index * kBlockTokens);
  };

  LoadQueries(tile, queries);
  load(0, block_at(work.first_block));
  advance(0, work.first_block, block_at(work.first_block));
  int next_block = block_at(work.first_block + 1);

  const int first_row = Warp() * kWarpRows;
  const int first_position = tile.PositionOf(first_row);
  const uint32_t query_offset = Tile::Offset(first_row + Lane() % 16, Lane() / 16);
  WarpAttention<kHeadSize, kWarpRows / 16, kBlockTokens> attention;
  for (int index = work.first_block; index < work.end_block; ++index) {
    const int first_key = index * kBlockTokens;
    advance(1, index, next_block);
    attention.Score(queries + Sides::TileAt(0), [&](uint32_t(&fragment)[4], int band, int step) {
      LoadMatrices(fragment, queries + Tile::Step(query_offset, band, step));
    });
    if (first_key + kBlockTokens - 1 > first_position) {
      attention.Mask([&](int row) { return tile.PositionOf(first_row + row) - first_key; });
    }
    attention.Softmax(args.log2_scale);
    advance(0, index + 1, next_block);
    next_block = block_at(index + 2);
    attention.Accumulate(queries + Sides::TileAt(1));
  }

  // `work` is read from memory again, because the loop has no registers to spare for it.
  const QueryTile<kHeadSize> result(args, all_work);
  attention.Finish(
      args.log2_scale, result.work.rows - first_row, [&](int row, float log_sum, auto pair) {
        result.template Store<kHeadSize / 8>(first_row + row, FragmentColumn(), log_sum, pair);
      });
}

constexpr int SharedBytes(int head_size) {
  return head_size == 64 ? Side<64>::TileAt(2) : Side<128>::TileAt(2);
}

}  // namespace

cudaError_t PrepareCompactPrefillAttention() {
  const cudaError_t error = AllowSharedMemory(CompactPrefillAttention<64>, SharedBytes(64));
  if (error != cudaSuccess) return error;
  return AllowSharedMemory(CompactPrefillAttention<128>, SharedBytes(128));
}

cudaError_t LaunchCompactPrefillAttention(const AttentionArgs& args, const AttentionWork* work,
                                          int count, cudaStream_t stream) {
  return Launch(
      args.kv.head_size == 64 ? CompactPrefillAttention<64> : CompactPrefillAttention<128>,
      dim3(count * args.kv.kv_heads), kAttentionThreads, SharedBytes(args.kv.head_size), stream,
      args, work);
}

}  // namespace rekindle::cuda
