// A ring in shared memory, through which one warp group passes keys and values to two others, as
// BF16 panels for wgmma.
//
// The ring carries a sequence of tiles. Each round of attention takes kKeys keys and then their
// values. A head of 512 has two tiles for each of those, one for each half of its columns.
#pragma once

#include "engine/cuda/kernels/attention/kv_pages.cuh"
#include "engine/cuda/kernels/attention/query_tile.cuh"
#include "engine/cuda/kernels/hopper_intrinsics.cuh"

namespace rekindle::cuda {

inline constexpr int kRingGroupThreads = kGroupWarps * kWarpLanes;
inline constexpr int kRingReaderWarps = 2 * kGroupWarps;

template <int kHeadSize, bool kCompact>
struct KvRing {
  using Queries = QueryTile<Variant<kHeadSize, true>>;
  static constexpr int kColumns = kHeadSize < 256 ? kHeadSize : 256;
  static constexpr int kParts = kHeadSize / kColumns;
  static constexpr int kKeys = kColumns < 256 ? 2 * kBlockTokens : kBlockTokens;
  static constexpr int kPanelBytes = kKeys * kPanelRowBytes;
  static constexpr int kTileBytes = kKeys * 2 * kColumns;
  static constexpr int kSlots = kCompact ? 4 : 5;

  // 8-bit codes first arrive in one of two stages. There each loading thread has 16 codes of each
  // of its consecutive rows, and then their scales. No other thread reads them.
  static constexpr int kThreadRows = kKeys * kColumns / 16 / kRingGroupThreads;
  static constexpr int kStageBytes = kCompact ? (kThreadRows + 1) * 16 * kRingGroupThreads : 0;

  static constexpr int kStagesAt = kSlots * kTileBytes;
  static constexpr int kBarriersAt = kStagesAt + 2 * kStageBytes;
  static constexpr int kBytes = kBarriersAt + 2 * kSlots * 8;

  __device__ __forceinline__ uint32_t Tile(int tile) const {
    return start + tile % kSlots * kTileBytes;
  }
  __device__ __forceinline__ uint32_t Filled(int tile) const {
    return start + kBarriersAt + tile % kSlots * 16;
  }
  __device__ __forceinline__ uint32_t Emptied(int tile) const { return Filled(tile) + 8; }

  // One thread calls this, before a barrier of the thread block.
  __device__ __forceinline__ void Initialize() const {
    for (int slot = 0; slot < kSlots; ++slot) {
      InitBarrier(Filled(slot), kCompact ? kRingGroupThreads : kWarpLanes);
      InitBarrier(Emptied(slot), kRingReaderWarps);
    }
  }

  // Every reading warp calls these for all of the keys, or all of the values, of each round.
  // `first` is the number of their first tile.
  __device__ __forceinline__ void Await(int first) const {
#pragma unroll
    for (int i = 0; i < kParts; ++i) WaitForPhase(Filled(first + i), (first + i) / kSlots % 2);
  }
  __device__ __forceinline__ void Release(int first) const {
#pragma unroll
    for (int i = 0; i < kParts; ++i) ArriveIf(Lane() == 0, Emptied(first + i));
  }

  // The thread block's first warp group calls this to pass the first `keys` keys of the range, and
  // their values. The rest of the last round is zeros, because the pages may hold NaN there.
  __device__ __forceinline__ void Fill(const Queries& queries, int keys) const {
    const int tiles = (keys + kKeys - 1) / kKeys * 2 * kParts;
    if constexpr (kCompact) {
      // The next tile's codes are on their way while the current tile's are widened.
#pragma unroll 1
      for (int tile = -1; tile < tiles; ++tile) {
        if (tile + 1 < tiles) LoadCodes(queries, tile + 1, keys);
        CommitCopies();
        if (tile < 0) continue;
        WaitForCopies<1>();
        Widen(tile, keys);
        Publish(tile);
      }
    } else {
      // Each warp loads whole tiles, because the fence may wait for all that its thread has in
      // flight. With fewer slots than warps, a warp could mistake an older phase for its own.
      static_assert(kSlots >= kGroupWarps);
#pragma unroll 1
      for (int tile = Warp(); tile < tiles; tile += kGroupWarps) {
        Load(queries, tile, keys);
        CommitCopies();
        WaitForCopies<0>();
        Publish(tile);
      }
    }
  }

  static __device__ __forceinline__ int FirstKey(int tile) { return tile / (2 * kParts) * kKeys; }
  // The value heads are numbered after the key heads.
  static __device__ __forceinline__ int HeadOf(const Queries& queries, int tile) {
    return tile / kParts % 2 * queries.args.kv.kv_heads + queries.kv_head;
  }
  static __device__ __forceinline__ int ChunkOffset(int row, int chunk) {
    return chunk / 8 * kPanelBytes + row * kPanelRowBytes + 16 * (chunk % 8 ^ row % 8);
  }
  __device__ __forceinline__ void AwaitRoom(int tile) const {
    if (tile >= kSlots) WaitForPhase(Emptied(tile), (tile / kSlots - 1) % 2);
  }
  __device__ __forceinline__ void Publish(int tile) const {
    FenceSharedForWgmma();
    ArriveIf(true, Filled(tile));
  }

  // A warp loads one row at a time.
  __device__ __forceinline__ void Load(const Queries& queries, int tile, int keys) const {
    static_assert(kColumns == 8 * kWarpLanes && kKeys == kBlockTokens);
    const int page = queries.PageOf(queries.work.first_block + FirstKey(tile) / kBlockTokens);
    const Bf16* from = KeysOf(queries.args.kv, page, HeadOf(queries, tile)) +
                       tile % kParts * kColumns + 8 * Lane();
    const int valid_rows = keys - FirstKey(tile);
    AwaitRoom(tile);
#pragma unroll 1
    for (int down = 0; down < kKeys; down += 8) {
#pragma unroll
      for (int row = 0; row < 8; ++row) {
        CopyAsync(Tile(tile) + down * kPanelRowBytes + ChunkOffset(row, Lane()),
                  from + down * kHeadSize + row * kHeadSize, down + row < valid_rows);
      }
    }
  }

  static __device__ __forceinline__ int FirstRow() {
    return Thread() / (kColumns / 16) * kThreadRows;
  }
  static __device__ __forceinline__ int Run() { return Thread() % (kColumns / 16); }
  __device__ __forceinline__ uint32_t Staged(int tile, int item) const {
    return start + kStagesAt + tile % 2 * kStageBytes + 16 * (item * kRingGroupThreads + Thread());
  }

  __device__ __forceinline__ void LoadCodes(const Queries& queries, int tile, int keys) const {
    const int key = FirstKey(tile) + FirstRow();
    if (key >= keys) return;
    const int page = queries.PageOf(queries.work.first_block + key / kBlockTokens);
    const char* head = CompactHead(queries.args.kv, page, HeadOf(queries, tile));
    const int token = key % kBlockTokens;
    const char* from = head + token * kHeadSize + tile % kParts * kColumns + 16 * Run();
#pragma unroll
    for (int i = 0; i < kThreadRows; ++i) CopyAsync(Staged(tile, i), from + i * kHeadSize, true);
    CopyAsync(Staged(tile, kThreadRows), head + ScaleOffset(kHeadSize, token / 8 * 8), true);
  }

  // Any bits are finite codes, so a scale of zero makes a row zeros.
  __device__ __forceinline__ void Widen(int tile, int keys) const {
    const auto at = [](uint32_t address) { return SharedMemory() + (address - SharedAddress()); };
    const Bf16* scales = reinterpret_cast<Bf16*>(at(Staged(tile, kThreadRows))) + FirstRow() % 8;
    const int valid_rows = keys - FirstKey(tile) - FirstRow();
    AwaitRoom(tile);
#pragma unroll 2
    for (int i = 0; i < kThreadRows; ++i) {
      // Threads that are four apart write the same banks, unless one takes an odd row and the other
      // an even one.
      const int row = i ^ (Thread() / 4 % 2);
      const uint4 bytes = *reinterpret_cast<const uint4*>(at(Staged(tile, row)));
      const uint32_t scale = row < valid_rows ? scales[row] : 0;
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        *reinterpret_cast<uint4*>(
            at(Tile(tile) + ChunkOffset(FirstRow() + row, 2 * Run() + half))) =
            WidenHalf(bytes, half, scale);
      }
    }
  }

  uint32_t start;  // A multiple of kSwizzleBytes.
};

}  // namespace rekindle::cuda
