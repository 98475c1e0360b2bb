// These kernels treat each token by itself, and are all bound by memory. blockIdx.x is the token,
// and each thread moves 16 bytes at a time.
#include "engine/cuda/kernels/common.cuh"
#include "engine/cuda/kernels/compact_store.cuh"
#include "engine/cuda/kernels/launch.h"

namespace rekindle::cuda {
namespace {

constexpr int kRopeThreads = 128;
constexpr int kSigmoidGateThreads = 256;
constexpr int kSwiGluThreads = 256;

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

__global__ void __launch_bounds__(kSwiGluThreads) SwiGlu(SwiGluArgs args) {
  AwaitPriorKernel();
  const int column = 8 * ThreadInRow();
  if (column >= args.width) return;
  const Bf16* from = args.gate_up + RowStart(2 * args.width) + column;
  Octet gate = LoadOctet(from);
  const Octet up = LoadOctet(from + args.width);
#pragma unroll
  for (int i = 0; i < 8; ++i) gate.at[i] = Silu(gate.at[i]) * up.at[i];
  StoreOctet(args.gated + RowStart(args.width) + column, gate);
}

// Leaves the cosines and then the sines of this token's angles in shared memory. Angles reach 1e5
// radians, where the fast sine is useless and the precise one needs local memory. So whole turns
// are first removed in double precision.
__device__ __forceinline__ const float* ShareRotations(const RopeArgs& args, int position) {
  constexpr double kTurnsPerRadian = 0.15915494309189535;
  const int half = args.kv.head_size / 2;
  float* shared = reinterpret_cast<float*>(SharedMemory());
  if (Thread() < half) {
    const float angle = static_cast<float>(position) * args.frequencies[Thread()];
    const double turns = angle * kTurnsPerRadian;
    sincospif(static_cast<float>(2 * (turns - rint(turns))), shared + half + Thread(),
              shared + Thread());
  }
  __syncthreads();
  return shared;
}

__device__ __forceinline__ void Rotate(Octet& low, Octet& high, const Octet& cosine,
                                       const Octet& sine) {
#pragma unroll
  for (int i = 0; i < 8; ++i) {
    const float turned = low.at[i] * cosine.at[i] - high.at[i] * sine.at[i];
    high.at[i] = high.at[i] * cosine.at[i] + low.at[i] * sine.at[i];
    low.at[i] = turned;
  }
}

// A thread holds 8 elements from each half of a head, so head_size / 16 adjacent lanes share one.
template <bool kCompact>
__global__ void __launch_bounds__(kRopeThreads) Rope(RopeArgs args) {
  AwaitPriorKernel();
  const TokenRow row = args.rows[blockIdx.x];
  if (row.block < 0) return;
  const KvLayer& kv = args.kv;
  const int half = kv.head_size / 2;
  const int lanes_per_head = half / 8;
  const int all_heads = kv.heads + 2 * kv.kv_heads;
  const int head = ThreadInRow() / lanes_per_head;
  const int column = 8 * (ThreadInRow() % lanes_per_head);

  // Threads past the last head stay for the barrier and the shuffles.
  Bf16* at = args.qkv + RowStart(all_heads * kv.head_size) + column;
  Octet low = {};
  Octet high = {};
  if (head < all_heads) {
    at += head * kv.head_size;
    low = LoadOctet(at);
    high = LoadOctet(at + half);
  }
  const float* rotations = ShareRotations(args, row.position) + column;
  const float squares = ReduceLanes(SumOfSquares(low) + SumOfSquares(high), Sum(), lanes_per_head);
  if (!kCompact && head >= all_heads) return;

  if (head < kv.heads + kv.kv_heads) {
    if (const Bf16* scale = head < kv.heads ? args.query_scale : args.key_scale) {
      const float factor = rsqrtf(squares / kv.head_size + args.epsilon);
      Scale(low, factor, scale + column);
      Scale(high, factor, scale + half + column);
    }
    Rotate(low, high, LoadOctet(rotations), LoadOctet(rotations + half));
  }
  if constexpr (kCompact) {
    Mix(low, high, kv.head_size, head < kv.heads + kv.kv_heads);
    const bool is_kv = head >= kv.heads && head < all_heads;
    StoreCompact(is_kv ? CompactPage(kv, row.block, head - kv.heads) : nullptr,
                 row.position % kBlockTokens, kv.head_size, low, high);
    if (head >= kv.heads) return;
  } else if (head >= kv.heads) {
    // Value heads follow key heads in a block, as they do in the row.
    at = KeysOf(kv, row.block, head - kv.heads) + row.position % kBlockTokens * kv.head_size +
         column;
  }
  StoreOctet(at, low);
  StoreOctet(at + half, high);
}

__global__ void __launch_bounds__(1024) Gather(GatherArgs args) {
  AwaitPriorKernel();
  const int width = args.row_bytes / 16;
  const uint4* from =
      static_cast<const uint4*>(args.from) + int64_t{width} * args.indices[blockIdx.x];
  uint4* to = static_cast<uint4*>(args.to) + RowStart(width);
  for (int i = Thread(); i < width; i += Threads()) to[i] = from[i];
}

template <bool kCompact>
cudaError_t LaunchEitherRope(const RopeArgs& args, int rows, cudaStream_t stream) {
  const KvLayer& kv = args.kv;
  const int threads_per_row = (kv.heads + 2 * kv.kv_heads) * kv.head_size / 16;
  const dim3 grid(rows, CeilDiv(threads_per_row, kRopeThreads));
  return Launch(Rope<kCompact>, grid, kRopeThreads, kv.head_size * sizeof(float), stream, args);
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

cudaError_t LaunchSwiGlu(const SwiGluArgs& args, int rows, cudaStream_t stream) {
  const dim3 grid(rows, CeilDiv(args.width / 8, kSwiGluThreads));
  return Launch(SwiGlu, grid, kSwiGluThreads, 0, stream, args);
}

cudaError_t LaunchRope(const RopeArgs& args, int rows, cudaStream_t stream) {
  return LaunchEitherRope<false>(args, rows, stream);
}

cudaError_t LaunchCompactRope(const RopeArgs& args, int rows, cudaStream_t stream) {
  return LaunchEitherRope<true>(args, rows, stream);
}

cudaError_t LaunchGather(const GatherArgs& args, int rows, cudaStream_t stream) {
  return Launch(Gather, dim3(rows), ThreadsFor(args.row_bytes / 16), 0, stream, args);
}

}  // namespace rekindle::cuda
