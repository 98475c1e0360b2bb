// Prefill attention on sm_90, whose tensor cores reach their full rate only through wgmma. It takes
// 16-bit heads of 64 and 128, and hopper_ring_attention.cu takes the rest.
//
// Two warp groups take 64 query rows each, over tiles of 128 keys. Round i multiplies the queries
// by tile i of the keys, and the last round's softmax weights by tile i - 1 of the values. It then
// computes the softmax of the new scores. One group passes the round's barrier before its softmax
// and the other after, so the tensor cores work for one group during the other's softmax. A round's
// keys and values are one stage of a ring of three. The ring takes 192 KiB at head size 128, so a
// multiprocessor holds one thread block.
#include "engine/cuda/kernels/attention/kv_pages.cuh"
#include "engine/cuda/kernels/attention/query_tile.cuh"
#include "engine/cuda/kernels/hopper_intrinsics.cuh"

namespace rekindle::cuda {
namespace {

constexpr int kTileRows = 128;
constexpr int kThreads = kTileRows / 16 * kWarpLanes;
constexpr int kKeys = 2 * kBlockTokens;
constexpr int kStages = 3;
constexpr int kPanelBytes = kKeys * kPanelRowBytes;

template <typename V>
constexpr int kSharedBytes = kStages * 2 * kKeys * 2 * V::kHeadSize + kSwizzleBytes;

// A tile's keys lie in two blocks of the pool.
struct BlockPair {
  int at[2];
};

// Starts loading a tile from `offset` in the keys of `blocks`. Rows from `valid_rows` on are zeros.
template <typename V>
__device__ __forceinline__ void LoadTile(const QueryTile<V>& tile, BlockPair blocks, int offset,
                                         int valid_rows, uint32_t to) {
  constexpr int kHeadSize = V::kHeadSize;
  constexpr int kChunks = kHeadSize / 8;
  constexpr int kRowsAtOnce = kThreads / kChunks;
  const int row = Thread() / kChunks;
  const int chunk = Thread() % kChunks;
  to += chunk / 8 * kPanelBytes + row * kPanelRowBytes + 16 * (chunk % 8 ^ row % 8);
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const Bf16* from = KeysOf(tile.args.kv, blocks.at[half], tile.kv_head) + offset + 8 * Thread();
#pragma unroll
    for (int i = 0; i < kBlockTokens; i += kRowsAtOnce) {
      const int down = half * kBlockTokens + i;
      CopyAsync(to + down * kPanelRowBytes, from + i * kHeadSize, row + down < valid_rows);
    }
  }
}

template <typename V>
__global__ void __launch_bounds__(kThreads, 1)
    HopperPrefillAttention(AttentionArgs args, const AttentionWork* all_work) {
  constexpr int kHeadSize = V::kHeadSize;
  constexpr int kTileBytes = kKeys * 2 * kHeadSize;
  AwaitPriorKernel();
  const QueryTile<V> tile(args, all_work);
  const AttentionWork& work = tile.work;
  // From here on, keys are counted from the first key of this thread block's range.
  const int first_key = work.first_block * kBlockTokens;
  const int keys =
      min(tile.PositionOf(work.rows - 1) + 1, work.end_block * kBlockTokens) - first_key;
  const int rounds = (keys + kKeys - 1) / kKeys;
  const uint32_t ring = FirstPanel();
  const auto stage_of = [&](int round) { return ring + round % kStages * 2 * kTileBytes; };

  const auto blocks_of = [&](int round) {
    const int first = work.first_block + 2 * round;
    return BlockPair{{tile.PageOf(min(first, work.end_block - 1)),
                      tile.PageOf(min(first + 1, work.end_block - 1))}};
  };
  BlockPair key_blocks = blocks_of(0);
  BlockPair value_blocks = {};
  // This commits a group even past the end, so that WaitForCopies() can count groups.
  const auto load = [&](int round) {
    const BlockPair next_blocks = blocks_of(round + 1);
    if (round < rounds) LoadTile(tile, key_blocks, 0, keys - round * kKeys, stage_of(round));
    if (round > 0 && round <= rounds) {
      LoadTile(tile, value_blocks, ValuesOffset(args.kv), keys - (round - 1) * kKeys,
               stage_of(round) + kTileBytes);
    }
    CommitCopies();
    value_blocks = key_blocks;
    key_blocks = next_blocks;
  };
  // This is the round's barrier. After it, every thread's part of the next stage has arrived, and
  // no thread reads the previous stage any more.
  const auto meet = [] {
    WaitForCopies<kStages - 2>();
    FenceSharedForWgmma();
    SyncDivergentWarps<kThreads>();
  };

  const int first_row = 16 * Warp();
  uint32_t queries[kHeadSize / 16][4];
  tile.LoadFragments(first_row, 0, queries);
  load(0);
  load(1);

  WarpAttention<kHeadSize, 1, kKeys> attention;
  const auto start_scores = [&](int round) {
    const uint64_t from = DescribePanel(stage_of(round));
#pragma unroll
    for (int step = 0; step < kHeadSize / 16; ++step) {
      StartWgmma<false>(attention.scores[0], queries[step],
                        from + (step / 4 * kPanelBytes + step % 4 * 32) / 16, step > 0);
    }
    CommitWgmmas();
  };
  const auto start_output = [&](int round) {
    const uint64_t from = DescribePanel(stage_of(round) + kTileBytes, kPanelBytes);
#pragma unroll
    for (int step = 0; step < kKeys / 16; ++step) {
      StartWgmma<true>(attention.output[0], attention.weights[0][step],
                       from + step * kPanelRowBytes, true);
    }
    CommitWgmmas();
  };
  const bool meets_early = Warp() >= kGroupWarps;
  const int first_position = tile.PositionOf(first_row) - first_key;
  const auto weigh = [&](int round) {
    if (meets_early) meet();
    if ((round + 1) * kKeys - 1 > min(first_position, keys - 1)) {
      attention.Mask([&](int row) {
        return min(tile.PositionOf(first_row + row) - first_key, keys - 1) - round * kKeys;
      });
    }
    tile.MaskWindow(attention, first_key + round * kKeys, first_key + first_position,
                    [&](int row) { return tile.PositionOf(first_row + row); });
    attention.Softmax(args.log2_scale);
    if (!meets_early) meet();
  };

  meet();
  BeginWgmmas(queries);
  start_scores(0);
  load(2);
  WaitForWgmmas<0>(attention.scores[0]);
  weigh(0);
  for (int round = 1; round < rounds; ++round) {
    load(round + 2);
    BeginWgmmas(attention.output[0], attention.weights[0]);
    start_scores(round);
    start_output(round);
    WaitForWgmmas<0>(attention.scores[0], attention.output[0]);
    weigh(round);
  }
  BeginWgmmas(attention.output[0], attention.weights[0]);
  start_output(rounds);
  WaitForWgmmas<0>(attention.output[0]);
  tile.StoreWarp(attention, first_row, 0);
}

template <typename V>
AttentionKernel DescribeHopperPrefillAttention() {
  return {kTileRows, 1,
          [] { return AllowSharedMemory(HopperPrefillAttention<V>, kSharedBytes<V>); },
          [](const AttentionArgs& args, const AttentionWork* work, int count, cudaStream_t stream) {
            return Launch(HopperPrefillAttention<V>, dim3(count * args.kv.kv_heads), kThreads,
                          kSharedBytes<V>, stream, args, work);
          }};
}

}  // namespace

AttentionKernel HopperPrefillKernel(int head_size, bool has_window) {
  return VisitVariant(head_size, has_window, []<typename V>(V) {
    if constexpr (V::kHeadSize <= 128) {
      return DescribeHopperPrefillAttention<V>();
    } else {
      return AttentionKernel{};
    }
  });
}

}  // namespace rekindle::cuda
