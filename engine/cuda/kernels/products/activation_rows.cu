// These kernels finish what cuBLASLt has multiplied, and are bound by memory. blockIdx.x is the
// row, and a thread takes eight columns.
#include "engine/cuda/kernels/common.cuh"
#include "engine/cuda/kernels/products/activation.cuh"
#include "engine/cuda/kernels/products/activation_launch.h"

namespace rekindle::cuda {
namespace {

constexpr int kThreads = 256;

__device__ __forceinline__ int OwnColumn() {
  return 8 * (static_cast<int>(blockIdx.y) * kThreads + Thread());
}

__global__ void __launch_bounds__(kThreads) Activate(ActivateArgs args) {
  AwaitPriorKernel();
  const int column = OwnColumn();
  if (column >= args.width) return;
  const int64_t start = int64_t{args.width} * blockIdx.x;
  Octet up;
  if (args.formula.kind == ActivationFormula::Kind::kSquaredRelu) {
    up = LoadOctet(args.gate_up + start + column);
#pragma unroll
    for (float& value : up.at) value = SquaredRelu(value);
  } else {
    const Bf16* from = args.gate_up + 2 * start + column;
    const Octet gate = LoadOctet(from);
    up = LoadOctet(from + args.width);
    WithGate(args.formula, [&](auto activate) {
#pragma unroll
      for (int i = 0; i < 8; ++i) up.at[i] = activate(gate.at[i], up.at[i]);
    });
  }
  StoreOctet(args.gated + start + column, up);
}

__global__ void __launch_bounds__(kThreads) Adjust(AdjustArgs args) {
  AwaitPriorKernel();
  const int column = OwnColumn();
  if (column >= args.stride) return;
  float* at = args.values + int64_t{args.stride} * blockIdx.x + column;
  Octet values = LoadOctet(at);
#pragma unroll
  for (int i = 0; i < 8; ++i) {
    if (args.bias != nullptr && column + i < args.width) {
      values.at[i] += __uint_as_float(uint32_t{args.bias[column + i]} << 16);
    }
  }
  if (args.soft_cap != 0) {
    const float inverse = __fdividef(1, args.soft_cap);
#pragma unroll
    for (float& value : values.at) value = args.soft_cap * tanhf(value * inverse);
  }
  StoreOctet(at, values);
}

}  // namespace

cudaError_t LaunchActivate(const ActivateArgs& args, int rows, cudaStream_t stream) {
  return Launch(Activate, dim3(rows, CeilDiv(args.width / 8, kThreads)), kThreads, 0, stream, args);
}

cudaError_t LaunchAdjust(const AdjustArgs& args, int rows, cudaStream_t stream) {
  return Launch(Adjust, dim3(rows, CeilDiv(args.stride / 8, kThreads)), kThreads, 0, stream, args);
}

}  // namespace rekindle::cuda
