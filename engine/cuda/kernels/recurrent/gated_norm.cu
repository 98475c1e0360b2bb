// Computes op::GatedNorm, which is bound by memory. A few adjacent lanes share a run of columns.
// They read it twice, the second time from the L1 cache.
#include "engine/cuda/kernels/common.cuh"
#include "engine/cuda/kernels/recurrent/recurrent_launch.h"

namespace rekindle::cuda {
namespace {

constexpr int kThreads = 128;

__device__ __forceinline__ void Gate(Octet& octet, const Octet& gate) {
#pragma unroll
  for (int i = 0; i < 8; ++i) octet.at[i] *= Silu(gate.at[i]);
}

// blockIdx.x is the token. `lanes` is a power of two.
__global__ void __launch_bounds__(kThreads) GatedNorm(GatedNormArgs args, int lanes) {
  AwaitPriorKernel();
  const int run = (static_cast<int>(blockIdx.y) * kThreads + Thread()) / lanes;
  const int first = run * args.run_columns + 8 * (Thread() % lanes);
  // Threads past the last run have no columns, but stay for the shuffles.
  const int end = min((run + 1) * args.run_columns, args.width);
  const Bf16* in = args.in + int64_t{args.width} * blockIdx.x;
  const Bf16* gate = args.gate + int64_t{args.gate_stride} * blockIdx.x;
  float squares = 0;
  for (int column = first; column < end; column += 8 * lanes) {
    Octet x = LoadOctet(in + column);
    if (args.gates_first) Gate(x, LoadOctet(gate + column));
    squares += SumOfSquares(x);
  }
  const float factor = rsqrtf(ReduceLanes(squares, Sum(), lanes) / args.run_columns + args.epsilon);
  for (int column = first; column < end; column += 8 * lanes) {
    Octet x = LoadOctet(in + column);
    const Octet scale = LoadOctet(args.scale + column % args.scale_size);
    Gate(x, LoadOctet(gate + column));
#pragma unroll
    for (int i = 0; i < 8; ++i) x.at[i] *= factor * scale.at[i];
    StoreOctet(args.out + int64_t{args.width} * blockIdx.x + column, x);
  }
}

}  // namespace

cudaError_t LaunchGatedNorm(const GatedNormArgs& args, int rows, cudaStream_t stream) {
  int lanes = 1;
  while (lanes < kWarpLanes && 8 * lanes < args.run_columns) lanes *= 2;
  const dim3 grid(rows, CeilDiv(args.width / args.run_columns * lanes, kThreads));
  return Launch(GatedNorm, grid, kThreads, 0, stream, args, lanes);
}

}  // namespace rekindle::cuda
