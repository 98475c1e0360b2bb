// These kernels treat each token by itself, and are all bound by memory. blockIdx.x is the token,
// and each thread moves 16 bytes at a time.
#include "engine/cuda/kernels/common.cuh"
#include "engine/cuda/kernels/launch.h"

namespace rekindle::cuda {
namespace {

constexpr int kSigmoidGateThreads = 256;

__device__ __forceinline__ int64_t RowStart(int width) { return int64_t{width} * blockIdx.x; }

// Returns this thread's index among the gridDim.y thread blocks that share a row.
__device__ __forceinline__ int ThreadInRow() {
  return static_cast<int>(blockIdx.y * blockDim.x + threadIdx.x);
}

__global__ void __launch_bounds__(1024) Embed(EmbedArgs args) {
  AwaitPriorKernel();
  Token token = args.rows[blockIdx.x].token;
  if (token < 0) token = args.sampled_tokens[~token];
  const Bf16* from = args.table + int64_t{token} * args.hidden;
  float* to = args.residual + RowStart(args.hidden);
  for (int i = 8 * Thread(); i < args.hidden; i += 8 * Threads()) {
    Octet x = LoadOctet(from + i);
#pragma unroll
    for (float& value : x.at) value *= args.scale;
    StoreOctet(to + i, x);
  }
}

// Returns what RMSNorm multiplies a row by. Every thread of the thread block must call it.
__device__ __forceinline__ float NormFactor(const Bf16* row, int width, float epsilon) {
  float squares = 0;
  for (int i = 8 * Thread(); i < width; i += 8 * Threads()) {
    squares += SumOfSquares(LoadOctet(row + i));
  }
  return rsqrtf(ReduceBlock(squares, Sum()) / width + epsilon);
}

// Only the kernel with kHasExtras looks at `addend_norm` and `sum_scale`.
template <bool kHasExtras>
__global__ void __launch_bounds__(1024) Norm(NormArgs args) {
  AwaitPriorKernel();
  const int64_t start = RowStart(args.hidden);
  float* residual = args.residual + start;
  const bool norms_addend = kHasExtras && args.addend_norm != nullptr;
  const float sum_scale = kHasExtras && args.sum_scale != nullptr ? *args.sum_scale : 1;
  const float addend_factor =
      norms_addend ? NormFactor(args.addend + start, args.hidden, args.epsilon) : 1;
  float squares = 0;
  for (int i = 8 * Thread(); i < args.hidden; i += 8 * Threads()) {
    Octet x = LoadOctet(residual + i);
    if (args.addend != nullptr) {
      Octet addend = LoadOctet(args.addend + start + i);
      if (norms_addend) Scale(addend, addend_factor, args.addend_norm + i);
#pragma unroll
      for (int j = 0; j < 8; ++j) {
        x.at[j] = (x.at[j] + addend.at[j] * args.addend_scale) * sum_scale;
      }
      StoreOctet(residual + i, x);
    }
    squares += SumOfSquares(x);
  }
  const float factor = rsqrtf(ReduceBlock(squares, Sum()) / args.hidden + args.epsilon);
  // No barrier is needed, because each thread reads back only what it wrote itself.
  for (int i = 8 * Thread(); i < args.hidden; i += 8 * Threads()) {
    Octet x = LoadOctet(residual + i);
    Scale(x, factor, args.scale + i, args.scale_offset);
    StoreOctet(args.normed + start + i, x);
  }
}

__global__ void __launch_bounds__(1024) SumTerms(SumTermsArgs args) {
  AwaitPriorKernel();
  const int64_t start = RowStart(args.width);
  const auto factor_of = [&](const Bf16* term, const Bf16* norm) {
    return norm == nullptr ? 1 : NormFactor(term + start, args.width, args.epsilon);
  };
  const float first_factor = factor_of(args.first, args.first_norm);
  const float second_factor = factor_of(args.second, args.second_norm);
  for (int i = 8 * Thread(); i < args.width; i += 8 * Threads()) {
    Octet sum = LoadOctet(args.first + start + i);
    if (args.first_norm != nullptr) Scale(sum, first_factor, args.first_norm + i);
    if (args.second != nullptr) {
      Octet second = LoadOctet(args.second + start + i);
      if (args.second_norm != nullptr) Scale(second, second_factor, args.second_norm + i);
#pragma unroll
      for (int j = 0; j < 8; ++j) sum.at[j] += second.at[j];
    }
    StoreOctet(args.out + start + i, sum);
  }
}

__global__ void __launch_bounds__(kSigmoidGateThreads) SigmoidGate(SigmoidGateArgs args) {
  AwaitPriorKernel();
  const int column = 8 * ThreadInRow();
  if (column >= args.width) return;
  const int64_t at = RowStart(args.width) + column;
  const Octet gate = LoadOctet(args.gate + at);
  Octet value = LoadOctet(args.value + at);
#pragma unroll
  for (int i = 0; i < 8; ++i) value.at[i] = __fdividef(value.at[i], 1 + Exp2(-kLog2E * gate.at[i]));
  StoreOctet(args.value + at, value);
}

__global__ void __launch_bounds__(1024) Gather(GatherArgs args) {
  AwaitPriorKernel();
  const int width = args.row_bytes / 16;
  const uint4* from =
      static_cast<const uint4*>(args.from) + int64_t{width} * args.indices[blockIdx.x];
  uint4* to = static_cast<uint4*>(args.to) + RowStart(width);
  for (int i = Thread(); i < width; i += Threads()) to[i] = from[i];
}

}  // namespace

cudaError_t LaunchEmbed(const EmbedArgs& args, int rows, cudaStream_t stream) {
  return Launch(Embed, dim3(rows), ThreadsFor(args.hidden / 8), 0, stream, args);
}

cudaError_t LaunchNorm(const NormArgs& args, int rows, cudaStream_t stream) {
  const bool has_extras = args.addend_norm != nullptr || args.sum_scale != nullptr;
  return Launch(has_extras ? Norm<true> : Norm<false>, dim3(rows), ThreadsFor(args.hidden / 8),
                kReductionSharedBytes, stream, args);
}

cudaError_t LaunchSumTerms(const SumTermsArgs& args, int rows, cudaStream_t stream) {
  return Launch(SumTerms, dim3(rows), ThreadsFor(args.width / 8), kReductionSharedBytes, stream,
                args);
}

cudaError_t LaunchSigmoidGate(const SigmoidGateArgs& args, int rows, cudaStream_t stream) {
  const dim3 grid(rows, CeilDiv(args.width / 8, kSigmoidGateThreads));
  return Launch(SigmoidGate, grid, kSigmoidGateThreads, 0, stream, args);
}

cudaError_t LaunchGather(const GatherArgs& args, int rows, cudaStream_t stream) {
  return Launch(Gather, dim3(rows), ThreadsFor(args.row_bytes / 16), 0, stream, args);
}

}  // namespace rekindle::cuda
