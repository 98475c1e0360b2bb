// Loads, stores and reductions that several kernels share.
#pragma once

#include <cmath>
#include <cstdint>

#include "engine/cuda/kernels/intrinsics.cuh"

namespace rekindle::cuda {

inline constexpr int kWarpLanes = 32;
inline constexpr float kLog2E = 1.4426950408889634f;
inline constexpr float kMinusInfinity = -INFINITY;

// Returns a thread block's size: whole warps with a thread for each of `items`, up to 1,024.
constexpr int ThreadsFor(int items) {
  return items < 1024 ? CeilDiv(items, kWarpLanes) * kWarpLanes : 1024;
}

__device__ __forceinline__ int Thread() { return static_cast<int>(threadIdx.x); }
__device__ __forceinline__ int Threads() { return static_cast<int>(blockDim.x); }
__device__ __forceinline__ int Lane() { return static_cast<int>(threadIdx.x % kWarpLanes); }
__device__ __forceinline__ int Warp() { return static_cast<int>(threadIdx.x / kWarpLanes); }
__device__ __forceinline__ int Warps() { return static_cast<int>(blockDim.x / kWarpLanes); }

// Eight values, which take 16 bytes as BF16. That is the widest access that a thread can make.
struct Octet {
  float at[8];
};

__device__ __forceinline__ Octet UnpackOctet(const uint4& bits) {
  const uint32_t pairs[] = {bits.x, bits.y, bits.z, bits.w};
  Octet octet;
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    octet.at[2 * i] = __uint_as_float(pairs[i] << 16);
    octet.at[2 * i + 1] = __uint_as_float(pairs[i] & 0xffff0000u);
  }
  return octet;
}

__device__ __forceinline__ Octet LoadOctet(const Bf16* from) {
  const uint4 bits = *reinterpret_cast<const uint4*>(from);
  return UnpackOctet(bits);
}

__device__ __forceinline__ Octet LoadOctet(const float* from) {
  const float4 low = reinterpret_cast<const float4*>(from)[0];
  const float4 high = reinterpret_cast<const float4*>(from)[1];
  return {{low.x, low.y, low.z, low.w, high.x, high.y, high.z, high.w}};
}

__device__ __forceinline__ uint4 PackOctet(const Octet& octet) {
  const float(&at)[8] = octet.at;
  return {PackBf16(at[0], at[1]), PackBf16(at[2], at[3]), PackBf16(at[4], at[5]),
          PackBf16(at[6], at[7])};
}

__device__ __forceinline__ void StoreOctet(Bf16* to, const Octet& octet) {
  *reinterpret_cast<uint4*>(to) = PackOctet(octet);
}

__device__ __forceinline__ void StoreOctet(float* to, const Octet& octet) {
  const float(&at)[8] = octet.at;
  reinterpret_cast<float4*>(to)[0] = {at[0], at[1], at[2], at[3]};
  reinterpret_cast<float4*>(to)[1] = {at[4], at[5], at[6], at[7]};
}

__device__ __forceinline__ float SumOfSquares(const Octet& octet) {
  float sum = 0;
#pragma unroll
  for (int i = 0; i < 8; ++i) sum += octet.at[i] * octet.at[i];
  return sum;
}

// Multiplies each value by `factor`, and by its own element of `scale` plus `offset`. Adding minus
// zero changes nothing, so the default costs no instruction.
__device__ __forceinline__ void Scale(Octet& octet, float factor, const Bf16* scale,
                                      float offset = -0.0f) {
  const Octet scales = LoadOctet(scale);
#pragma unroll
  for (int i = 0; i < 8; ++i) octet.at[i] *= factor * (scales.at[i] + offset);
}

__device__ __forceinline__ float Silu(float x) { return __fdividef(x, 1 + Exp2(-kLog2E * x)); }

// Transposes 4 x 4 words among four adjacent lanes: lane i gets word i of each of the four.
__device__ __forceinline__ uint4 TransposeInQuad(uint32_t (&words)[4]) {
#pragma unroll
  for (int bit = 1; bit <= 2; ++bit) {
    const bool is_upper = (Lane() & bit) != 0;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      if ((i & bit) != 0) continue;
      const uint32_t taken = ShuffleXor(is_upper ? words[i] : words[i + bit], bit);
      words[i] = is_upper ? taken : words[i];
      words[i + bit] = is_upper ? words[i + bit] : taken;
    }
  }
  return {words[0], words[1], words[2], words[3]};
}

struct Sum {
  static constexpr int kNeutral = 0;
  template <typename T>
  __device__ T operator()(T a, T b) const {
    return a + b;
  }
};

// Takes the maximum of unsigned integers.
struct Largest {
  static constexpr uint32_t kNeutral = 0;
  template <typename T>
  __device__ T operator()(T a, T b) const {
    return a > b ? a : b;
  }
};

struct LargestFloat {
  __device__ float operator()(float a, float b) const { return fmaxf(a, b); }
};

// Reduces over each aligned run of `lanes` lanes, a power of two. All lanes of a run get the same
// bits.
template <typename T, typename Combine>
__device__ __forceinline__ T ReduceLanes(T value, Combine combine, int lanes = kWarpLanes) {
#pragma unroll
  for (int mask = lanes / 2; mask > 0; mask /= 2) value = combine(value, ShuffleXor(value, mask));
  return value;
}

inline constexpr int kReductionSharedBytes = kWarpLanes * sizeof(uint64_t);

// Reduces over the thread block. Every thread must call it, and all get the same bits. It
// overwrites the start of shared memory.
template <typename T, typename Combine>
__device__ __forceinline__ T ReduceBlock(T value, Combine combine) {
  T* per_warp = reinterpret_cast<T*>(SharedMemory());
  value = ReduceLanes(value, combine);
  if (Lane() == 0) per_warp[Warp()] = value;
  __syncthreads();
  value = Lane() < Warps() ? per_warp[Lane()] : T{Combine::kNeutral};
  __syncthreads();  // The next reduction overwrites `per_warp`.
  return ReduceLanes(value, combine);
}

// Lets `kernel` use `shared_bytes`, and asks for shared memory in preference to L1.
template <typename Kernel>
cudaError_t AllowSharedMemory(Kernel* kernel, int shared_bytes) {
  const void* function = reinterpret_cast<const void*>(kernel);
  const cudaError_t error =
      cudaFuncSetAttribute(function, cudaFuncAttributeMaxDynamicSharedMemorySize, shared_bytes);
  if (error != cudaSuccess) return error;
  return cudaFuncSetAttribute(function, cudaFuncAttributePreferredSharedMemoryCarveout,
                              cudaSharedmemCarveoutMaxShared);
}

}  // namespace rekindle::cuda
