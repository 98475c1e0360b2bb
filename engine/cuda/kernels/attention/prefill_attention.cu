// Computes the causal attention of a tile of query rows over a range of KV blocks, with mma.sync.
//
// Keys and values alternate through a ring of three tiles, so two are loading while one is used.
// With the queries, that takes 80 KiB at head size 128, so two thread blocks fit an A100's
// multiprocessor, and one fits on sm_89.
#include "engine/cuda/kernels/attention/kv_pages.cuh"
#include "engine/cuda/kernels/attention/prefill_warps.cuh"

namespace rekindle::cuda {
namespace {

constexpr int kStages = 3;

template <typename V>
constexpr int kStageBytes = PrefillWarp<V>::kKeys * 2 * V::kHeadSize;
template <typename V>
constexpr int kSharedBytes = PrefillWarp<V>::kSharedBytes + kStages* kStageBytes<V>;

template <typename V>
__global__ void __launch_bounds__(kAttentionThreads, kPrefillResidentBlocks)
    PrefillAttention(AttentionArgs args, const AttentionWork* all_work) {
  constexpr int kKeys = PrefillWarp<V>::kKeys;
  constexpr int kBlockSteps = PrefillWarp<V>::kBlockSteps;
  AwaitPriorKernel();
  const QueryTile<V> tile(args, all_work);
  const int first_step = tile.work.first_block * kBlockSteps;
  const int end_step = tile.work.end_block * kBlockSteps;
  const int end_key = tile.PositionOf(tile.work.rows - 1) + 1;
  const uint32_t ring = SharedAddress() + PrefillWarp<V>::kSharedBytes;

  const auto page_at = [&](int step) { return tile.PageAt(step / kBlockSteps); };
  // This commits a group even past the end, so that WaitForCopies() can count groups.
  const auto load = [&](int stage, int step, int page, int offset) {
    if (step < end_step) {
      const int valid_rows = end_key - step * kKeys;
      SwizzledTile<V::kHeadSize>::template Load<kKeys, kAttentionThreads>(
          ring + stage * kStageBytes<V>,
          KeysOf(args.kv, page, tile.kv_head) + offset + step % kBlockSteps * kKeys * V::kHeadSize,
          Thread(), [&](int row) { return row < valid_rows; });
    }
    CommitCopies();
  };
  // Waits until the next tile has arrived and every warp has finished with the previous one. Then
  // it starts refilling the previous tile's stage, and returns the next tile.
  int stage = 0;
  const auto advance = [&](int step, int page, int offset) {
    WaitForCopies<kStages - 2>();
    __syncthreads();
    load(stage == 0 ? kStages - 1 : stage - 1, step, page, offset);
    const uint32_t ready = ring + stage * kStageBytes<V>;
    stage = stage == kStages - 1 ? 0 : stage + 1;
    return ready;
  };

  PrefillWarp<V> warp(tile);
  load(0, first_step, page_at(first_step), 0);
  load(1, first_step, page_at(first_step), ValuesOffset(args.kv));
  int next_page = page_at(first_step + 1);
  for (int step = first_step; step < end_step; ++step) {
    warp.TakeKeys(advance(step + 1, next_page, 0), step);
    const uint32_t values = advance(step + 1, next_page, ValuesOffset(args.kv));
    next_page = page_at(step + 2);
    warp.TakeValues(values, step);
  }
  warp.Finish(all_work);
}

template <typename V>
AttentionKernel DescribePrefillAttention() {
  return {PrefillWarp<V>::kTileRows, kPrefillResidentBlocks,
          [] { return AllowSharedMemory(PrefillAttention<V>, kSharedBytes<V>); },
          [](const AttentionArgs& args, const AttentionWork* work, int count, cudaStream_t stream) {
            return Launch(PrefillAttention<V>, dim3(count * args.kv.kv_heads), kAttentionThreads,
                          kSharedBytes<V>, stream, args, work);
          }};
}

}  // namespace

AttentionKernel PrefillKernel(int head_size, bool has_window) {
  return VisitVariant(head_size, has_window,
                      []<typename V>(V) { return DescribePrefillAttention<V>(); });
}

}  // namespace rekindle::cuda
