// Prefill attention over 8-bit KV. It divides its work and multiplies as prefill_attention.cu does.
//
// All four warps multiply by the same keys, so the thread block widens and scales them once, into a
// BF16 tile in shared memory. Keys and values take turns: while the keys' tile is multiplied, the
// values' codes are widened and the next codes of keys are loaded, and vice versa.
#include "engine/cuda/kernels/attention/kv_pages.cuh"
#include "engine/cuda/kernels/attention/prefill_warps.cuh"

namespace rekindle::cuda {
namespace {

// Moves one "side", which is the keys or the values, through shared memory. After what PrefillWarp
// uses, that memory holds each side's BF16 tile, codes and scales.
template <typename V>
struct Side {
  static constexpr int kHeadSize = V::kHeadSize;
  static constexpr int kKeys = PrefillWarp<V>::kKeys;
  static constexpr int kCodeBytes = kKeys * kHeadSize;
  static constexpr int kScaleBytes = kKeys * sizeof(Bf16);

  // Side 0 is the keys and side 1 the values.
  static __host__ __device__ constexpr int TileAt(int side) {
    return PrefillWarp<V>::kSharedBytes + side * (3 * kCodeBytes + 128);
  }
  static __host__ __device__ constexpr int CodesAt(int side) {
    return TileAt(side) + 2 * kCodeBytes;
  }

  static __device__ __forceinline__ void Load(int side, const char* head, int first_key) {
    const uint32_t to = SharedAddress() + CodesAt(side) + 16 * Thread();
    const char* from = head + 16 * Thread();
#pragma unroll
    for (int at = 0; at < kCodeBytes; at += 16 * kAttentionThreads) {
      CopyAsync(to + at, from + first_key * kHeadSize + at, true);
    }
    if (Thread() < kScaleBytes / 16) {
      CopyAsync(to + kCodeBytes, from + ScaleOffset(kHeadSize, first_key), true);
    }
    CommitCopies();
  }

  // Rows from `valid_rows` on become zeros, because their scales may be NaN.
  static __device__ __forceinline__ void Widen(int side, int valid_rows) {
    const char* codes = SharedMemory() + CodesAt(side);
    char* tile = SharedMemory() + TileAt(side);
#pragma unroll 1
    for (int chunk = Thread(); chunk < kCodeBytes / 16; chunk += kAttentionThreads) {
      const int row = chunk / (kHeadSize / 16);
      const int column = 2 * (chunk % (kHeadSize / 16));
      const uint4 bytes = reinterpret_cast<const uint4*>(codes)[chunk];
      const uint32_t scale =
          row < valid_rows ? reinterpret_cast<const Bf16*>(codes + kCodeBytes)[row] : 0;
#pragma unroll
      for (int turn = 0; turn < 2; ++turn) {
        // Chunks 128 bytes apart share banks, so their threads write their halves in opposite
        // orders.
        const int half = turn ^ (column / 8 % 2);
        *reinterpret_cast<uint4*>(tile + SwizzledTile<kHeadSize>::Offset(row, column + half)) =
            WidenHalf(bytes, half, scale);
      }
    }
  }
};

template <typename V>
constexpr int kSharedBytes = Side<V>::TileAt(2);

template <typename V>
__global__ void __launch_bounds__(kAttentionThreads, kPrefillResidentBlocks)
    CompactPrefillAttention(AttentionArgs args, const AttentionWork* all_work) {
  constexpr int kKeys = PrefillWarp<V>::kKeys;
  constexpr int kBlockSteps = PrefillWarp<V>::kBlockSteps;
  AwaitPriorKernel();
  const QueryTile<V> tile(args, all_work);
  const int first_step = tile.work.first_block * kBlockSteps;
  const int end_step = tile.work.end_block * kBlockSteps;
  const int end_key = tile.PositionOf(tile.work.rows - 1) + 1;

  const auto page_at = [&](int step) {
    return step < end_step ? tile.PageOf(step / kBlockSteps) : -1;
  };
  const auto load = [&](int side, int step, int page) {
    if (page < 0) return;
    Side<V>::Load(side, CompactHead(args.kv, page, side * args.kv.kv_heads + tile.kv_head),
                  step % kBlockSteps * kKeys);
  };
  // Widens one side's codes of `step`, and starts loading the other side's next codes from `page`.
  // After the barrier, this side's codes have arrived and no warp reads its tile. The other side's
  // tile is complete, and no warp reads its codes.
  const auto advance = [&](int side, int step, int page) {
    WaitForCopies<0>();
    __syncthreads();
    load(1 - side, step + side, page);
    if (step < end_step) Side<V>::Widen(side, end_key - step * kKeys);
  };

  PrefillWarp<V> warp(tile);
  load(0, first_step, page_at(first_step));
  advance(0, first_step, page_at(first_step));
  int next_page = page_at(first_step + 1);
  for (int step = first_step; step < end_step; ++step) {
    advance(1, step, next_page);
    warp.TakeKeys(SharedAddress() + Side<V>::TileAt(0), step);
    advance(0, step + 1, next_page);
    next_page = page_at(step + 2);
    warp.TakeValues(SharedAddress() + Side<V>::TileAt(1), step);
  }
  warp.Finish(all_work);
}

template <typename V>
AttentionKernel DescribeCompactPrefillAttention() {
  return {PrefillWarp<V>::kTileRows, kPrefillResidentBlocks,
          [] { return AllowSharedMemory(CompactPrefillAttention<V>, kSharedBytes<V>); },
          [](const AttentionArgs& args, const AttentionWork* work, int count, cudaStream_t stream) {
            return Launch(CompactPrefillAttention<V>, dim3(count * args.kv.kv_heads),
                          kAttentionThreads, kSharedBytes<V>, stream, args, work);
          }};
}

}  // namespace

AttentionKernel CompactPrefillKernel(int head_size, bool has_window) {
  return VisitVariant(head_size, has_window,
                      []<typename V>(V) { return DescribeCompactPrefillAttention<V>(); });
}

}  // namespace rekindle::cuda
