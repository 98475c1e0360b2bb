// Prefill attention on sm_90, for heads of 256 and 512 and for 8-bit KV. Such KV takes so many
// instructions to load that one warp group does nothing else; see kv_ring.cuh.
//
// Two more warp groups compute, and neither waits for the other, so the tensor cores work for one
// during the other's softmax. Each takes 64 query rows. With a head of 512 they take the same rows
// and half of the result's columns each. Both then compute all the scores, because such a tile
// waits for the L2 cache rather than for the tensor cores.
#include "engine/cuda/kernels/attention/kv_ring.cuh"

namespace rekindle::cuda {
namespace {

constexpr int kThreads = 3 * kRingGroupThreads;
constexpr int kLoaderRegisters = 40;
constexpr int kReaderRegisters = 232;
constexpr int kGroupRows = 16 * kGroupWarps;

template <int kHeadSize, bool kCompact>
struct RingAttention {
  using Ring = KvRing<kHeadSize, kCompact>;
  using Queries = typename Ring::Queries;
  static constexpr int kParts = Ring::kParts;
  static constexpr int kKeys = Ring::kKeys;
  static constexpr int kTileRows = 2 * kGroupRows / kParts;

  // The registers have room for this many columns of the queries. The others lie in panels at the
  // start of shared memory, and a barrier and the ring follow them.
  static constexpr int kHeldColumns = kHeadSize < 128 ? kHeadSize : 128;
  static constexpr int kQueryPanelBytes = kTileRows * kPanelRowBytes;
  static constexpr int kQueryBytes = (kHeadSize - kHeldColumns) / kPanelColumns * kQueryPanelBytes;
  static constexpr int kSharedBytes = kSwizzleBytes + kQueryBytes + Ring::kBytes + 8;

  static __device__ __forceinline__ Ring TheRing() { return {FirstPanel() + kQueryBytes}; }
  static __device__ __forceinline__ uint32_t QueriesLoaded() {
    return FirstPanel() + kQueryBytes + Ring::kBytes;
  }

  // Returns how many keys of the range any of the tile's rows attends to.
  static __device__ __forceinline__ int KeysIn(const Queries& tile) {
    const AttentionWork& work = tile.work;
    return min(tile.PositionOf(work.rows - 1) + 1, work.end_block * kBlockTokens) -
           work.first_block * kBlockTokens;
  }

  // Both computing groups call this. Eight threads load a row of each panel.
  static __device__ __forceinline__ void LoadQueryPanels(const Queries& tile) {
    const int thread = Thread() - kRingGroupThreads;
    for (int row = thread / 8; row < kTileRows; row += 2 * kRingGroupThreads / 8) {
      const bool valid = row < tile.work.rows;
      const Bf16* from = tile.Query(valid ? row : 0) + kHeldColumns + 8 * (thread % 8);
      const uint32_t to = FirstPanel() + row * kPanelRowBytes + 16 * (thread % 8 ^ row % 8);
#pragma unroll
      for (int panel = 0; panel < kQueryBytes / kQueryPanelBytes; ++panel) {
        CopyAsync(to + panel * kQueryPanelBytes, from + panel * kPanelColumns, valid);
      }
    }
    CommitCopies();
    WaitForCopies<0>();
    FenceSharedForWgmma();
    ArriveIf(true, QueriesLoaded());
    WaitForPhase(QueriesLoaded(), 0);
  }

  static __device__ __forceinline__ void Compute(const AttentionArgs& args,
                                                 const AttentionWork* all_work) {
    const Queries tile(args, all_work);
    const Ring ring = TheRing();
    const int group = Warp() / kGroupWarps - 1;
    const int part = group % kParts;
    const int group_row = group / kParts * kGroupRows;
    const int first_row = group_row + 16 * (Warp() % kGroupWarps);
    uint32_t queries[kHeldColumns / 16][4];
    tile.LoadFragments(first_row, 0, queries);
    if constexpr (kQueryBytes > 0) LoadQueryPanels(tile);

    WarpAttention<Ring::kColumns, 1, kKeys> attention;
    const auto score = [&](int first_tile) {
      const uint64_t panels = DescribePanel(FirstPanel() + group_row * kPanelRowBytes);
      BeginWgmmas(queries);
#pragma unroll
      for (int column = 0; column < kHeadSize; column += 16) {
        const int in_panel = column % kPanelColumns * 2;
        const uint64_t keys =
            DescribePanel(ring.Tile(first_tile + column / Ring::kColumns)) +
            (column % Ring::kColumns / kPanelColumns * Ring::kPanelBytes + in_panel) / 16;
        if (column < kHeldColumns) {
          StartWgmma<false>(attention.scores[0], queries[column / 16], keys, column > 0);
        } else if constexpr (kQueryBytes > 0) {
          const int panel = (column - kHeldColumns) / kPanelColumns;
          StartWgmma(attention.scores[0], panels + (panel * kQueryPanelBytes + in_panel) / 16, keys,
                     true);
        }
      }
      CommitWgmmas();
      WaitForWgmmas<0>(attention.scores[0]);
    };
    const auto accumulate = [&](int first_tile) {
      const uint64_t values = DescribePanel(ring.Tile(first_tile + part), Ring::kPanelBytes);
      BeginWgmmas(attention.output[0], attention.weights[0]);
#pragma unroll
      for (int step = 0; step < kKeys / 16; ++step) {
        StartWgmma<true>(attention.output[0], attention.weights[0][step],
                         values + step * kPanelRowBytes, true);
      }
      CommitWgmmas();
      WaitForWgmmas<0>(attention.output[0]);
    };

    const auto position_of = [&](int row) { return tile.PositionOf(first_row + row); };
    const int first_position = position_of(0);
    const int end_key = tile.work.first_block * kBlockTokens + KeysIn(tile);
    int next_tile = 0;
    for (int key = tile.work.first_block * kBlockTokens; key < end_key; key += kKeys) {
      ring.Await(next_tile);
      score(next_tile);
      ring.Release(next_tile);
      next_tile += kParts;
      if (key + kKeys - 1 > min(first_position, end_key - 1)) {
        attention.Mask([&](int row) { return min(position_of(row), end_key - 1) - key; });
      }
      tile.MaskWindow(attention, key, first_position, position_of);
      attention.Softmax(args.log2_scale);
      ring.Await(next_tile);
      accumulate(next_tile);
      ring.Release(next_tile);
      next_tile += kParts;
    }
    // The work is read from memory again, because the loop has no registers to spare for it.
    Queries(args, all_work).StoreWarp(attention, first_row, part * Ring::kColumns);
  }
};

template <typename Kernel>
__global__ void __launch_bounds__(kThreads, 1)
    HopperRingAttention(AttentionArgs args, const AttentionWork* all_work) {
  if (Thread() == 0) {
    Kernel::TheRing().Initialize();
    InitBarrier(Kernel::QueriesLoaded(), 2 * kRingGroupThreads);
  }
  __syncthreads();
  AwaitPriorKernel();
  if (Warp() < kGroupWarps) {
    GiveUpRegisters<kLoaderRegisters>();
    const typename Kernel::Queries tile(args, all_work);
    Kernel::TheRing().Fill(tile, Kernel::KeysIn(tile));
  } else {
    TakeRegisters<kReaderRegisters>();
    Kernel::Compute(args, all_work);
  }
}

template <int kHeadSize, bool kCompact>
AttentionKernel DescribeHopperRingAttention() {
  using Kernel = RingAttention<kHeadSize, kCompact>;
  return {Kernel::kTileRows, 1,
          [] { return AllowSharedMemory(HopperRingAttention<Kernel>, Kernel::kSharedBytes); },
          [](const AttentionArgs& args, const AttentionWork* work, int count, cudaStream_t stream) {
            return Launch(HopperRingAttention<Kernel>, dim3(count * args.kv.kv_heads), kThreads,
                          Kernel::kSharedBytes, stream, args, work);
          }};
}

}  // namespace

AttentionKernel HopperWidePrefillKernel(int head_size) {
  return head_size == 256 ? DescribeHopperRingAttention<256, false>()
                          : DescribeHopperRingAttention<512, false>();
}

AttentionKernel HopperCompactPrefillKernel(int head_size) {
  return VisitVariant(head_size, true, []<typename V>(V) {
    return DescribeHopperRingAttention<V::kHeadSize, true>();
  });
}

}  // namespace rekindle::cuda
