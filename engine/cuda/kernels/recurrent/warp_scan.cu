// The scan of chunk_scan.cuh with mma.sync, for GPUs other than Hopper.
#include "engine/cuda/kernels/recurrent/chunk_scan.cuh"

namespace rekindle::cuda {
namespace {

// Each product is complete when its function returns.
struct WarpProducts {
  template <typename... Registers>
  __device__ __forceinline__ static void Begin(Registers&... /*registers*/) {}
  template <int kRunning, typename... Sums>
  __device__ __forceinline__ static void Wait(Sums&... /*sums*/) {}
  __device__ __forceinline__ static void FenceTiles() {}

  __device__ __forceinline__ static void TimesKeys(float (&sums)[8][4], const uint32_t (&a)[8][4],
                                                   uint32_t tile) {
    TimesTransposed<false>(sums, a, tile, false);
  }

  __device__ __forceinline__ static void TimesTriangle(float (&sums)[8][4],
                                                       const uint32_t (&a)[4][4], uint32_t tile,
                                                       bool adds) {
    TimesTransposed<true>(sums, a, tile, adds);
  }

  __device__ __forceinline__ static void AddToState(float (&sums)[16][4], const uint32_t (&a)[4][4],
                                                    uint32_t tile) {
#pragma unroll
    for (int step = 0; step < 4; ++step) {
#pragma unroll
      for (int i = 0; i < 8; ++i) {
        uint32_t b[4];
        LoadMatricesTransposed(b, SquareRow(tile, step, i));
        MultiplyAdd(sums[2 * i], a[step], b[0], b[1]);
        MultiplyAdd(sums[2 * i + 1], a[step], b[2], b[3]);
      }
    }
  }

  template <bool kIsTriangle, int kSteps>
  __device__ __forceinline__ static void TimesTransposed(float (&sums)[8][4],
                                                         const uint32_t (&a)[kSteps][4],
                                                         uint32_t tile, bool adds) {
    if (!adds) {
#pragma unroll
      for (int n = 0; n < 32; ++n) sums[n / 4][n % 4] = 0;
    }
#pragma unroll
    for (int step = 0; step < kSteps; ++step) {
      const Square own = {{a[step][0], a[step][1], a[step][2], a[step][3]}};
#pragma unroll
      for (int i = kIsTriangle ? step : 0; i < 4; ++i) {
        AddProduct(sums[2 * i], sums[2 * i + 1], own, LoadSquare(tile, i, step));
      }
    }
  }
};

template <Rule kRule>
__global__ void __launch_bounds__(kMostScanWarps* kWarpLanes, 1)
    WarpScan(const __grid_constant__ RuleArgs args) {
  AwaitPriorKernel();
  ChunkScan<kRule, WarpProducts>(args, SharedAddress()).Run();
}

}  // namespace

cudaError_t PrepareWarpScan() {
  const cudaError_t error = AllowSharedMemory(WarpScan<Rule::kDelta>, ScanStage::kSharedBytes);
  if (error != cudaSuccess) return error;
  return AllowSharedMemory(WarpScan<Rule::kStateSpace>, ScanStage::kSharedBytes);
}

cudaError_t LaunchWarpScan(const RuleArgs& args, cudaStream_t stream) {
  return Launch(args.rule == Rule::kDelta ? WarpScan<Rule::kDelta> : WarpScan<Rule::kStateSpace>,
                ScanGrid(args), ScanWarps(args) * kWarpLanes, ScanStage::kSharedBytes, stream,
                args);
}

}  // namespace rekindle::cuda
