// Wraps the PTX instructions and launch features that kernels use on every GPU. A host compiler
// sees nothing here. The tests give it emulated versions of these functions, and so run the same
// kernels.
#pragma once

#include <cstdint>
#include <type_traits>

#include "engine/cuda/kernels/launch.h"

#ifdef __CUDACC__

namespace rekindle::cuda {

// Launches a kernel. One that was compiled for sm_90 or later is set up while the previous kernel
// still runs, which hides a few microseconds of each launch. Graphs can hold such launches from
// CUDA 12.3 on.
template <unsigned kClusterBlocks = 1, typename... Args>
cudaError_t Launch(void (*kernel)(Args...), dim3 grid, int threads, int shared_bytes,
                   cudaStream_t stream, const std::type_identity_t<Args>&... args) {
  const void* function = reinterpret_cast<const void*>(kernel);
  cudaFuncAttributes compiled = {};
  if (const cudaError_t error = cudaFuncGetAttributes(&compiled, function)) return error;
  cudaLaunchAttribute attributes[2] = {};
  unsigned count = 0;
  if (compiled.ptxVersion >= 90 && CUDART_VERSION >= 12030) {
    attributes[count].id = cudaLaunchAttributeProgrammaticStreamSerialization;
    attributes[count++].val.programmaticStreamSerializationAllowed = 1;
  }
  if (kClusterBlocks > 1) {
    attributes[count].id = cudaLaunchAttributeClusterDimension;
    attributes[count++].val.clusterDim = {kClusterBlocks, 1, 1};
  }
  const cudaLaunchConfig_t config = {grid,   dim3(threads), static_cast<size_t>(shared_bytes),
                                     stream, attributes,    count};
  void* pointers[] = {const_cast<Args*>(&args)...};
  return cudaLaunchKernelExC(&config, function, pointers);
}

// Every kernel must call this before it touches global memory other than weights, because until
// then the stream's previous kernel may still be running.
__device__ __forceinline__ void AwaitPriorKernel() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

// These return the thread block's dynamic shared memory, as a pointer and as a shared-space
// address.
__device__ __forceinline__ char* SharedMemory() {
  extern __shared__ __align__(128) char shared_memory[];
  return shared_memory;
}
__device__ __forceinline__ uint32_t SharedAddress() {
  return static_cast<uint32_t>(__cvta_generic_to_shared(SharedMemory()));
}

// Starts copying 16 bytes to shared memory, bypassing L1. It writes zeros if `valid` is false.
__device__ __forceinline__ void CopyAsync(uint32_t to, const void* from, bool valid) {
  asm volatile("cp.async.cg.shared.global.L2::128B [%0], [%1], 16, %2;" ::"r"(to), "l"(from),
               "r"(valid ? 16 : 0)
               : "memory");
}
__device__ __forceinline__ void CommitCopies() {
  asm volatile("cp.async.commit_group;" ::: "memory");
}
// Waits for this thread's groups of copies, except the newest `kPending`.
template <int kPending>
__device__ __forceinline__ void WaitForCopies() {
  asm volatile("cp.async.wait_group %0;" ::"n"(kPending) : "memory");
}

// Stores to global memory if `stores` is set. It takes no branch, so the arithmetic for a run of
// such stores can overlap.
template <typename T>
__device__ __forceinline__ void StoreIf(bool stores, void* to, T value) {
#define REKINDLE_STORE(instruction, ...)                                              \
  asm volatile("{ .reg .pred stores; setp.ne.b32 stores, %0, 0; @stores " instruction \
               "; }" ::"r"(int{stores}),                                              \
               "l"(to), __VA_ARGS__)
  if constexpr (std::is_same_v<T, float4>) {
    REKINDLE_STORE("st.global.v4.f32 [%1], {%2, %3, %4, %5}", "f"(value.x), "f"(value.y),
                   "f"(value.z), "f"(value.w));
  } else if constexpr (std::is_same_v<T, uint4>) {
    REKINDLE_STORE("st.global.v4.b32 [%1], {%2, %3, %4, %5}", "r"(value.x), "r"(value.y),
                   "r"(value.z), "r"(value.w));
  } else if constexpr (std::is_same_v<T, uint2>) {
    REKINDLE_STORE("st.global.v2.b32 [%1], {%2, %3}", "r"(value.x), "r"(value.y));
  } else {
    REKINDLE_STORE("st.global.b32 [%1], %2", "r"(value));
  }
#undef REKINDLE_STORE
}

// Loads four 8 x 8 matrices; lanes 8i to 8i + 7 give the rows of matrix i.
__device__ __forceinline__ void LoadMatrices(uint32_t (&to)[4], uint32_t row) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
               : "r"(row));
}
__device__ __forceinline__ void LoadMatricesTransposed(uint32_t (&to)[4], uint32_t row) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
               : "r"(row));
}

// Computes sum (16 x 8) += a (16 x 16) * b (16 x 8), in BF16 with FP32 sums.
__device__ __forceinline__ void MultiplyAdd(float (&sum)[4], const uint32_t (&a)[4], uint32_t b0,
                                            uint32_t b1) {
  asm volatile(
      "mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 "
      "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
      : "+f"(sum[0]), "+f"(sum[1]), "+f"(sum[2]), "+f"(sum[3])
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
}

// Does the same with a 16 x 32 `a` and a 32 x 8 `b` in E4M3. It needs CUDA 12.4, and is only for
// sm_89, because sm_90 would convert the operands to F16.
__device__ __forceinline__ void MultiplyAddFp8(float (&sum)[4], const uint32_t (&a)[4], uint32_t b0,
                                               uint32_t b1) {
#if __CUDA_ARCH__ == 890 && CUDART_VERSION >= 12040
  asm volatile(
      "mma.sync.aligned.m16n8k32.row.col.f32.e4m3.e4m3.f32 "
      "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
      : "+f"(sum[0]), "+f"(sum[1]), "+f"(sum[2]), "+f"(sum[3])
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
#else
  __trap();
#endif
}

// Returns two E4M3 codes in 16 bits, rounded to nearest even and kept finite. It needs CUDA 12.4,
// and sm_89 or later.
__device__ __forceinline__ uint32_t PackFp8(float low, float high) {
  uint16_t pair = 0;
#if __CUDA_ARCH__ >= 890 && CUDART_VERSION >= 12040
  asm("cvt.rn.satfinite.e4m3x2.f32 %0, %1, %2;" : "=h"(pair) : "f"(high), "f"(low));
#else
  __trap();
#endif
  return pair;
}

// Returns (bits & mask) | set. The compiler would take two instructions if both were constants.
__device__ __forceinline__ uint32_t MaskAndSet(uint32_t bits, uint32_t mask, uint32_t set) {
  uint32_t result;
  asm("lop3.b32 %0, %1, %2, %3, (0xf0 & 0xcc) | 0xaa;"
      : "=r"(result)
      : "r"(bits), "r"(mask), "r"(set));
  return result;
}

// Rounds to nearest even. The instruction takes the upper half first.
__device__ __forceinline__ uint32_t PackBf16(float low, float high) {
  uint32_t pair;
  asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  return pair;
}

// Returns a * b + c in each BF16 half, rounded once to nearest even.
__device__ __forceinline__ uint32_t MultiplyAddPairs(uint32_t a, uint32_t b, uint32_t c) {
  uint32_t pair;
  asm("fma.rn.bf16x2 %0, %1, %2, %3;" : "=r"(pair) : "r"(a), "r"(b), "r"(c));
  return pair;
}

// The result is within 2 ulp, and is exactly 0 for minus infinity.
__device__ __forceinline__ float Exp2(float x) {
  float result;
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(result) : "f"(x));
  return result;
}

// Returns the value of lane `lane ^ mask`. The whole warp must call it.
template <typename T>
__device__ __forceinline__ T ShuffleXor(T value, int mask) {
  return __shfl_xor_sync(0xffffffffu, value, mask);
}

}  // namespace rekindle::cuda

#endif  // __CUDACC__
