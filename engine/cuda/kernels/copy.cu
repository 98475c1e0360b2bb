#include "engine/cuda/kernels/common.cuh"
#include "engine/cuda/kernels/launch.h"

namespace rekindle::cuda {
namespace {

constexpr int kThreads = 256;
constexpr int kLoadsInFlight = 4;
constexpr int kBytesPerBlock = 16 * kThreads * kLoadsInFlight;

template <bool kWrites>
__global__ void __launch_bounds__(kThreads) Copy(CopyArgs args) {
  AwaitPriorKernel();
  const int64_t first = int64_t{kThreads * kLoadsInFlight} * blockIdx.x + Thread();
  const int64_t left = args.size_bytes / 16 - first;
  uint4 data[kLoadsInFlight] = {};
#pragma unroll
  for (int i = 0; i < kLoadsInFlight; ++i) {
    if (i * kThreads < left) data[i] = static_cast<const uint4*>(args.from)[first + i * kThreads];
  }
  uint32_t digest = 0;
#pragma unroll
  for (int i = 0; i < kLoadsInFlight; ++i) {
    if (kWrites && i * kThreads < left)
      static_cast<uint4*>(args.to)[first + i * kThreads] = data[i];
    digest += data[i].x ^ data[i].y ^ data[i].z ^ data[i].w;
  }
  // The condition is almost never true, but it makes the compiler keep the loads.
  if (!kWrites && digest == 0x9e3779b9u) *static_cast<uint32_t*>(args.to) = digest;
}

dim3 GridFor(const CopyArgs& args) {
  return {static_cast<unsigned>((args.size_bytes + kBytesPerBlock - 1) / kBytesPerBlock)};
}

}  // namespace

cudaError_t LaunchCopy(const CopyArgs& args, cudaStream_t stream) {
  return Launch(Copy<true>, GridFor(args), kThreads, 0, stream, args);
}

cudaError_t LaunchRead(const CopyArgs& args, cudaStream_t stream) {
  return Launch(Copy<false>, GridFor(args), kThreads, 0, stream, args);
}

}  // namespace rekindle::cuda
