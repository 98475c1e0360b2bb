// Computes the causal attention of 128 query rows over a range of KV blocks, with mma.sync.
//
// A warp takes 32 rows. With 16, each fragment of K and V would feed only one product, and shared
// memory would limit the tensor cores to half their rate. Keys and values alternate through a ring
// of three tiles, so two are loading while one is used. With the queries, that takes 80 KiB at head
// size 128, so two thread blocks fit an A100's multiprocessor, and one fits on sm_89.
#include "engine/cuda/kernels/launch.h"
#include "engine/cuda/kernels/warp_attention.cuh"

namespace rekindle::cuda {
namespace {

constexpr int kWarpRows = kPrefillTileRows / kAttentionWarps;
constexpr int kStages = 3;

constexpr int SharedBytes(int head_size) {
  return (kPrefillTileRows + kStages * kBlockTokens) * 2 * head_size;
}

template <int kHeadSize>
__global__ void __launch_bounds__(kAttentionThreads, kPrefillResidentBlocks)
    PrefillAttention(AttentionArgs args, const AttentionWork* all_work) {
  using Tile = SwizzledTile<kHeadSize>;
  constexpr int kStageBytes = kBlockTokens * Tile::kRowBytes;
  AwaitPriorKernel();
  const QueryTile<kHeadSize> tile(args, all_work);
  const AttentionWork& work = tile.work;
  const int end_key = tile.PositionOf(work.rows - 1) + 1;
  const uint32_t queries = SharedAddress();
  const uint32_t ring = queries + kPrefillTileRows * Tile::kRowBytes;

  // This commits a group even past the end, so that WaitForCopies() can count groups.
  const auto load = [&](int stage, int index, int block, int offset) {
    if (index < work.end_block) {
      Tile::template Load<kBlockTokens, kAttentionThreads>(
          ring + stage * kStageBytes, KeysOf(args.kv, block, tile.kv_head) + offset,
          end_key - index * kBlockTokens, Thread());
    }
    CommitCopies();
  };
  // Waits until the next tile has arrived and every warp has finished with the previous one. Then
  // it starts refilling the previous tile's stage, and returns the next tile.
  int stage = 0;
  const auto advance = [&](int index, int block, int offset) {
    WaitForCopies<kStages - 2>();
    __syncthreads();
    load(stage == 0 ? kStages - 1 : stage - 1, index, block, offset);
    const uint32_t ready = ring + stage * kStageBytes;
    stage = stage == kStages - 1 ? 0 : stage + 1;
    return ready;
  };

  LoadQueries(tile, queries);
  load(0, work.first_block, tile.BlockAt(work.first_block), 0);
  load(1, work.first_block, tile.BlockAt(work.first_block), ValuesOffset(args.kv));
  int next_block = tile.BlockAt(work.first_block + 1);

  const int first_row = Warp() * kWarpRows;
  const int first_position = tile.PositionOf(first_row);
  const uint32_t query_offset = Tile::Offset(first_row + Lane() % 16, Lane() / 16);
  WarpAttention<kHeadSize, kWarpRows / 16, kBlockTokens> attention;
  for (int index = work.first_block; index < work.end_block; ++index) {
    const int first_key = index * kBlockTokens;
    const uint32_t keys = advance(index + 1, next_block, 0);
    attention.Score(keys, [&](uint32_t(&fragment)[4], int band, int step) {
      LoadMatrices(fragment, queries + Tile::Step(query_offset, band, step));
    });
    if (first_key + kBlockTokens - 1 > first_position) {
      attention.Mask([&](int row) { return tile.PositionOf(first_row + row) - first_key; });
    }
    attention.Softmax(args.log2_scale);
    const uint32_t values = advance(index + 1, next_block, ValuesOffset(args.kv));
    next_block = tile.BlockAt(index + 2);
    attention.Accumulate(values);
  }

  // `work` is read from memory again, because the loop has no registers to spare for it.
  const QueryTile<kHeadSize> result(args, all_work);
  attention.Finish(
      args.log2_scale, result.work.rows - first_row, [&](int row, float log_sum, auto pair) {
        result.template Store<kHeadSize / 8>(first_row + row, FragmentColumn(), log_sum, pair);
      });
}

}  // namespace

cudaError_t PreparePrefillAttention() {
  const cudaError_t error = AllowSharedMemory(PrefillAttention<64>, SharedBytes(64));
  return error != cudaSuccess ? error : AllowSharedMemory(PrefillAttention<128>, SharedBytes(128));
}

cudaError_t LaunchPrefillAttention(const AttentionArgs& args, const AttentionWork* work, int count,
                                   cudaStream_t stream) {
  return Launch(args.kv.head_size == 64 ? PrefillAttention<64> : PrefillAttention<128>,
                dim3(count * args.kv.kv_heads), kAttentionThreads, SharedBytes(args.kv.head_size),
                stream, args, work);
}

}  // namespace rekindle::cuda
