// Computes the gate and up products and their activation in one kernel, on sm_90. With separate
// kernels, the products' results go to memory and back, which takes a twentieth of a prefill step.
//
// Thread blocks work in pairs, and keep taking tiles until all are done. Each takes 128 tokens, and
// both take the same kColumns columns of the gate and of the up matrix. One loads the gate's
// weights for both, and the other loads the up's. Within a thread block, one warp issues the loads
// into a ring of stages, and two warp groups multiply. Each stage has two barriers: "full" fires
// when its bytes have arrived, and "empty" when the warps of both thread blocks have read it.
#include "engine/cuda/kernels/common.cuh"
#include "engine/cuda/kernels/hopper_intrinsics.cuh"
#include "engine/cuda/kernels/products/activation.cuh"

namespace rekindle::cuda {
namespace {

constexpr int kTokens = kFusedTileTokens / 2;
constexpr int kMultiplyingWarps = kTokens / 16;
constexpr int kThreads = (kMultiplyingWarps + 1) * kWarpLanes;
// Tiles are visited in bands of this many tile rows, so that a band's tokens stay in the L2 cache.
constexpr int kBandTiles = 8;

struct Operands {
  PanelMap normed;
  PanelMap weights;
  FusedSwiGluArgs args;
};

// A thread's position in the ring of stages.
template <int kColumns>
struct Ring {
  static constexpr int kTokenBytes = kTokens * kPanelRowBytes;
  static constexpr int kHalfBytes = kColumns * kPanelRowBytes;
  static constexpr int kStageBytes = kTokenBytes + 2 * kHalfBytes;
  static constexpr int kStages = 225 * 1024 / kStageBytes;
  static constexpr int kSharedBytes = kSwizzleBytes + kStages * (kStageBytes + 16);

  __device__ __forceinline__ uint32_t tokens() const { return start + stage * kStageBytes; }
  __device__ __forceinline__ uint32_t weights() const { return tokens() + kTokenBytes; }
  __device__ __forceinline__ uint32_t full() const {
    return start + kStages * kStageBytes + 16 * stage;
  }
  __device__ __forceinline__ uint32_t empty() const { return full() + 8; }

  __device__ __forceinline__ void Advance() {
    if (++stage < kStages) return;
    stage = 0;
    parity ^= 1;
  }

  uint32_t start;
  int stage = 0;
  uint32_t parity = 0;  // Flips each time that the ring wraps around.
};

__device__ __forceinline__ int RankInPair() { return static_cast<int>(blockIdx.x % 2); }

// Calls `visit(first_token, first_column)` for this thread block's part of each of its pair's
// tiles.
template <int kColumns, typename Visit>
__device__ __forceinline__ void ForEachTile(const FusedSwiGluArgs& args, Visit visit) {
  const int down = (args.tokens + kFusedTileTokens - 1) / kFusedTileTokens;
  const int across = (args.width + kColumns - 1) / kColumns;
  for (int tile = static_cast<int>(blockIdx.x / 2); tile < down * across; tile += args.pairs) {
    const int top = tile / (kBandTiles * across) * kBandTiles;
    const int height = min(down - top, int{kBandTiles});
    const int in_band = tile - top * across;
    visit((top + in_band % height) * kFusedTileTokens + RankInPair() * kTokens,
          in_band / height * kColumns);
  }
}

template <int kColumns>
__device__ __forceinline__ void Load(const Operands& operands, Ring<kColumns> ring) {
  const FusedSwiGluArgs& args = operands.args;
  ForEachTile<kColumns>(args, [&](int first_token, int first_column) {
    for (int depth = 0; depth < args.hidden; depth += kPanelColumns, ring.Advance()) {
      WaitForPhase(ring.empty(), ring.parity ^ 1);
      if (Lane() != 0) continue;
      ArriveExpecting(ring.full(), ring.kStageBytes);
      LoadPanel(ring.tokens(), operands.normed, first_token, depth, ring.full());
      LoadPanelForPair(ring.weights() + RankInPair() * ring.kHalfBytes, operands.weights,
                       RankInPair() * args.width + first_column, depth, ring.full());
    }
  });
}

// Activates and stores the tile. `sums` has the gate's fragments, followed by the up's.
template <int kFragments, typename Activate>
__device__ __forceinline__ void Store(const FusedSwiGluArgs& args, int first_token,
                                      int first_column, const float (&sums)[2 * kFragments][4],
                                      Activate activate) {
  const int token = first_token + 16 * Warp() + Lane() / 4 + 8 * (Lane() / 2 % 2);
  const int column = first_column + 8 * (Lane() % 2);
  Bf16* to = args.gated + int64_t{token} * args.width + column;
#pragma unroll
  for (int first = 0; first < kFragments; first += 2) {
    uint32_t pairs[4];
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const float* gate = sums[first + i % 2] + i / 2 * 2;
      const float* up = sums[kFragments + first + i % 2] + i / 2 * 2;
      pairs[i] = PackBf16(activate(gate[0], up[0]), activate(gate[1], up[1]));
    }
    const uint4 octet = TransposeInQuad(pairs);
    if (token < args.tokens && column + 8 * first < args.width) {
      *reinterpret_cast<uint4*>(to + 8 * first) = octet;
    }
  }
}

template <int kColumns>
__device__ __forceinline__ void Multiply(const FusedSwiGluArgs& args, Ring<kColumns> ring) {
  const auto leave = [](uint32_t empty) {
    if (Lane() < 2) ArriveInPair(empty, Lane());
  };
  const uint32_t group_offset = Warp() / kGroupWarps * 16 * kGroupWarps * kPanelRowBytes;
  float sums[kColumns / 4][4];
  ForEachTile<kColumns>(args, [&](int first_token, int first_column) {
    uint32_t last_empty = 0;
    for (int depth = 0; depth < args.hidden; depth += kPanelColumns, ring.Advance()) {
      WaitForPhase(ring.full(), ring.parity);
      const uint64_t tokens = DescribePanel(ring.tokens() + group_offset);
      const uint64_t weights = DescribePanel(ring.weights());
      BeginWgmmas();
#pragma unroll
      for (int step = 0; step < kPanelColumns / 16; ++step) {
        StartWgmma(sums, tokens + 2 * step, weights + 2 * step, depth + step > 0);
      }
      CommitWgmmas();
      WaitForWgmmas<1>();
      if (depth > 0) leave(last_empty);
      last_empty = ring.empty();
    }
    WaitForWgmmas<0>(sums);
    leave(last_empty);
    WithGate(args.formula, [&](auto activate) {
      Store<kColumns / 8>(args, first_token, first_column, sums, activate);
    });
  });
}

template <int kColumns>
__global__ void __launch_bounds__(kThreads, 1)
    FusedSwiGlu(const __grid_constant__ Operands operands) {
  const Ring<kColumns> ring = {FirstPanel()};
  if (Thread() < ring.kStages) {
    const Ring<kColumns> own = {ring.start, Thread()};
    InitBarrier(own.full(), 1);
    InitBarrier(own.empty(), 2 * kMultiplyingWarps);
  }
  SyncPair();
  AwaitPriorKernel();
  if (Warp() == kMultiplyingWarps) {
    Load(operands, ring);
  } else {
    Multiply(operands.args, ring);
  }
  // The other thread block may still arrive at this one's barriers, so neither may exit early.
  SyncPair();
}

template <int kColumns>
cudaError_t LaunchWith(const FusedSwiGluArgs& args, cudaStream_t stream) {
  Operands operands = {{}, {}, args};
  cudaError_t error = MapPanels(operands.normed, args.normed, args.tokens, args.hidden, kTokens);
  if (error != cudaSuccess) return error;
  error = MapPanels(operands.weights, args.weights, 2 * args.width, args.hidden, kColumns);
  if (error != cudaSuccess) return error;
  return LaunchPairs(FusedSwiGlu<kColumns>, args.pairs, kThreads, Ring<kColumns>::kSharedBytes,
                     stream, operands);
}

constexpr int kWide = kFusedTileColumns[0];
constexpr int kNarrow = kFusedTileColumns[1];

}  // namespace

cudaError_t PrepareFusedSwiGlu() {
  const cudaError_t error = AllowSharedMemory(FusedSwiGlu<kWide>, Ring<kWide>::kSharedBytes);
  if (error != cudaSuccess) return error;
  return AllowSharedMemory(FusedSwiGlu<kNarrow>, Ring<kNarrow>::kSharedBytes);
}

cudaError_t LaunchFusedSwiGlu(const FusedSwiGluArgs& args, cudaStream_t stream) {
  return args.tile_columns == kWide ? LaunchWith<kWide>(args, stream)
                                    : LaunchWith<kNarrow>(args, stream);
}

}  // namespace rekindle::cuda
