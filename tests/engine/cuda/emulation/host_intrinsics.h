// The build includes this before a kernel's source, so that a host compiler accepts it. It defines
// CUDA C++'s built-in names, and emulates intrinsics.cuh and hopper_intrinsics.cuh of
// engine/cuda/kernels.
#pragma once

#include <cuda_runtime_api.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <functional>
#include <numbers>
#include <utility>

#include "engine/bf16.h"
#include "tests/engine/cuda/emulation/bulk_copies.h"
#include "tests/engine/cuda/emulation/instructions.h"
#include "tests/engine/cuda/emulation/thread_blocks.h"

#undef __launch_bounds__
#define __launch_bounds__(...)
#undef __forceinline__
#define __forceinline__ inline
#undef __grid_constant__
#define __grid_constant__
#define threadIdx ::rekindle::emulation::thread_index
#define blockIdx ::rekindle::emulation::block_index
#define blockDim ::rekindle::emulation::block_size
#define Launch(kernel, ...) LaunchNamed(#kernel, 1, kernel, __VA_ARGS__)
#define LaunchPairs(kernel, pairs, ...) LaunchNamed(#kernel, 2, kernel, 2 * (pairs), __VA_ARGS__)

namespace rekindle::emulation {

cudaError_t LaunchKernel(const char* name, const void* function, Grid grid, cudaStream_t stream,
                         std::function<void()> kernel);

}  // namespace rekindle::emulation

namespace rekindle::cuda {

using std::min;

template <typename... Args>
cudaError_t LaunchNamed(const char* name, int cluster, void (*kernel)(Args...), dim3 grid,
                        int threads, int shared_bytes, cudaStream_t stream, Args... args) {
  return emulation::LaunchKernel(name, reinterpret_cast<const void*>(kernel),
                                 {grid, threads, shared_bytes, cluster}, stream, [=] {
                                   kernel(args...);
                                   emulation::RequireAwait();
                                 });
}

inline void AwaitPriorKernel() { emulation::NoteAwait(); }

inline void __syncthreads() { emulation::SyncBlock(); }
inline void __syncwarp() { emulation::SyncWarp(); }
inline float __uint_as_float(uint32_t bits) { return std::bit_cast<float>(bits); }
inline uint32_t __float_as_uint(float value) { return std::bit_cast<uint32_t>(value); }
inline float __fdividef(float a, float b) { return a / b; }
inline float __fmul_rn(float a, float b) { return a * b; }
inline uint32_t atomicAdd(uint32_t* to, uint32_t value) { return std::exchange(*to, *to + value); }
inline uint32_t __byte_perm(uint32_t x, uint32_t y, uint32_t selector) {
  uint32_t result = 0;
  for (int i = 0; i < 4; ++i) {
    result |= ((uint64_t{y} << 32 | x) >> 8 * (selector >> 4 * i & 7) & 0xff) << 8 * i;
  }
  return result;
}
inline float rsqrtf(float x) { return 1 / std::sqrt(x); }
inline void sincospif(float x, float* sine, float* cosine) {
  *sine = static_cast<float>(std::sin(std::numbers::pi * x));
  *cosine = static_cast<float>(std::cos(std::numbers::pi * x));
}

inline char* SharedMemory() { return emulation::SharedBytes().data(); }
inline uint32_t SharedAddress() { return emulation::kSharedBase; }

inline void CopyAsync(uint32_t to, const void* from, bool valid) {
  emulation::CpAsync(to, from, valid);
}
inline void CommitCopies() { emulation::CommitCopyGroup(); }
template <int kPending>
void WaitForCopies() {
  emulation::LandCopyGroups(kPending);
}

template <typename T>
void StoreIf(bool stores, void* to, T value) {
  if (stores) *static_cast<T*>(to) = value;
}

inline void LoadMatrices(uint32_t (&to)[4], uint32_t row) { emulation::LdMatrix(to, row, false); }
inline void LoadMatricesTransposed(uint32_t (&to)[4], uint32_t row) {
  emulation::LdMatrix(to, row, true);
}
inline void MultiplyAdd(float (&sum)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1) {
  emulation::Mma(sum, a, b0, b1);
}

inline void MultiplyAddFp8(float (&sum)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1) {
  emulation::Fp8Mma(sum, a, b0, b1);
}
inline uint32_t PackFp8(float low, float high) {
  return emulation::E4m3FromFloat(low) | uint32_t{emulation::E4m3FromFloat(high)} << 8;
}

inline uint32_t MaskAndSet(uint32_t bits, uint32_t mask, uint32_t set) {
  return (bits & mask) | set;
}

inline uint32_t PackBf16(float low, float high) {
  return Bf16FromFloat(low) | uint32_t{Bf16FromFloat(high)} << 16;
}

// This rounds to FP32 before BF16. That changes nothing, because the kernels' results are exact in
// FP32.
inline uint32_t MultiplyAddPairs(uint32_t a, uint32_t b, uint32_t c) {
  const auto half = [&](int shift) {
    return FloatFromBf16(a >> shift) * FloatFromBf16(b >> shift) + FloatFromBf16(c >> shift);
  };
  return PackBf16(half(0), half(16));
}

inline float Exp2(float x) { return x < -126 ? 0 : std::exp2(x); }

template <typename T>
T ShuffleXor(T value, int mask) {
  uint64_t bits = 0;
  std::memcpy(&bits, &value, sizeof(value));
  bits = emulation::ShuffleButterfly(bits, mask);
  std::memcpy(&value, &bits, sizeof(value));
  return value;
}

template <int kThreads>
void SyncDivergentWarps() {
  if (kThreads != blockDim.x) emulation::Fault("a barrier counts the wrong number of threads");
  emulation::SyncBlock();
}

inline void FenceSharedForWgmma() {}
inline void Pin(auto& /*registers*/) {}
inline void BeginWgmmas(auto&... /*registers*/) {}
template <bool kByRows, int kFragments>
void StartWgmma(float (&sum)[kFragments][4], const uint32_t (&a)[4], uint64_t b, bool adds) {
  emulation::Defer([&sum, &a, b, adds] { emulation::Wgmma(sum, a, b, kByRows, adds); });
}
template <int kFragments>
void StartWgmma(float (&sum)[kFragments][4], uint64_t a, uint64_t b, bool adds) {
  emulation::Defer([&sum, a, b, adds] { emulation::Wgmma(sum, a, b, adds); });
}
template <int kFragments>
void StartFp8Wgmma(float (&sum)[kFragments][4], const uint32_t (&a)[4], uint64_t b, bool adds) {
  emulation::Defer([&sum, &a, b, adds] { emulation::Fp8Wgmma(sum, a, b, adds); });
}
inline void CommitWgmmas() { emulation::CommitDeferred(); }
template <int kPending>
void WaitForWgmmas(auto&... /*sums*/) {
  emulation::RunDeferred(kPending);
}

template <int kCount>
void GiveUpRegisters() {
  emulation::SetRegisters(kCount, false);
}
template <int kCount>
void TakeRegisters() {
  emulation::SetRegisters(kCount, true);
}

inline void SyncPair() { emulation::SyncCluster(); }
using emulation::ArriveExpecting;
using emulation::InitBarrier;
using emulation::LoadBytes;
using emulation::PanelMap;
using emulation::WaitForPhase;
inline void ArriveIf(bool arrives, uint32_t barrier) {
  if (arrives) emulation::Arrive(barrier, emulation::RankInCluster());
}
inline void ArriveInPair(uint32_t barrier, int rank) { emulation::Arrive(barrier, rank); }

inline cudaError_t MapPanels(PanelMap& map, const uint16_t* matrix, int rows, int columns,
                             int panel_rows) {
  map = {matrix, rows, columns, panel_rows};
  const bool is_aligned = reinterpret_cast<uintptr_t>(matrix) % 16 == 0 && columns % 8 == 0;
  return is_aligned && panel_rows <= 256 ? cudaSuccess : cudaErrorInvalidValue;
}
inline void LoadPanel(uint32_t to, const PanelMap& map, int row, int column, uint32_t barrier) {
  emulation::StartPanelLoad({to, &map, row, column}, barrier, emulation::RankInCluster());
}
inline void LoadPanelForPair(uint32_t to, const PanelMap& map, int row, int column,
                             uint32_t barrier) {
  for (const int rank : {0, 1}) emulation::StartPanelLoad({to, &map, row, column}, barrier, rank);
}

}  // namespace rekindle::cuda
