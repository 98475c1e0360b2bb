// The scan of chunk_scan.cuh with wgmma, on sm_90. With mma.sync, every warp would read each tile
// for itself, and shared memory would set the pace. Here, four warps read it together.
#include "engine/cuda/kernels/hopper_intrinsics.cuh"
#include "engine/cuda/kernels/recurrent/chunk_scan.cuh"

namespace rekindle::cuda {
namespace {

constexpr int kSharedBytes = ScanStage::kSharedBytes + kSwizzleBytes;

struct GroupProducts {
  template <typename... Registers>
  __device__ __forceinline__ static void Begin(Registers&... registers) {
    BeginWgmmas(registers...);
  }
  template <int kRunning, typename... Sums>
  __device__ __forceinline__ static void Wait(Sums&... sums) {
    WaitForWgmmas<kRunning>(sums...);
  }
  __device__ __forceinline__ static void FenceTiles() { FenceSharedForWgmma(); }

  __device__ __forceinline__ static void TimesKeys(float (&sums)[8][4], const uint32_t (&a)[8][4],
                                                   uint32_t tile) {
    TimesTransposed(sums, a, tile, false);
  }

  __device__ __forceinline__ static void TimesTriangle(float (&sums)[8][4],
                                                       const uint32_t (&a)[4][4], uint32_t tile,
                                                       bool adds) {
    TimesTransposed(sums, a, tile, adds);
  }

  __device__ __forceinline__ static void AddToState(float (&sums)[16][4], const uint32_t (&a)[4][4],
                                                    uint32_t tile) {
    const uint64_t from = DescribePanel(tile, kChunkPanelBytes);
#pragma unroll
    for (int step = 0; step < 4; ++step) {
      StartWgmma<true>(sums, a[step], from + step * kPanelRowBytes, true);
    }
    CommitWgmmas();
  }

  template <int kSteps>
  __device__ __forceinline__ static void TimesTransposed(float (&sums)[8][4],
                                                         const uint32_t (&a)[kSteps][4],
                                                         uint32_t tile, bool adds) {
    const uint64_t from = DescribePanel(tile);
#pragma unroll
    for (int step = 0; step < kSteps; ++step) {
      StartWgmma<false>(sums, a[step], from + (step / 4 * kChunkPanelBytes + step % 4 * 32) / 16,
                        adds || step > 0);
    }
    CommitWgmmas();
  }
};

template <Rule kRule>
__global__ void __launch_bounds__(kMostScanWarps* kWarpLanes, 1)
    HopperScan(const __grid_constant__ RuleArgs args) {
  AwaitPriorKernel();
  ChunkScan<kRule, GroupProducts>(args, FirstPanel()).Run();
}

}  // namespace

cudaError_t PrepareHopperScan() {
  const cudaError_t error = AllowSharedMemory(HopperScan<Rule::kDelta>, kSharedBytes);
  if (error != cudaSuccess) return error;
  return AllowSharedMemory(HopperScan<Rule::kStateSpace>, kSharedBytes);
}

cudaError_t LaunchHopperScan(const RuleArgs& args, cudaStream_t stream) {
  return Launch(
      args.rule == Rule::kDelta ? HopperScan<Rule::kDelta> : HopperScan<Rule::kStateSpace>,
      ScanGrid(args), ScanWarps(args) * kWarpLanes, kSharedBytes, stream, args);
}

}  // namespace rekindle::cuda
