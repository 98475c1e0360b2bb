// Wraps the instructions that only sm_90a has: warp-group products (wgmma), clusters of thread
// blocks, barriers in shared memory (mbarrier) and tensor copies (TMA). For the tests,
// host_intrinsics.h emulates everything that is inside `#ifdef __CUDACC__`.
#pragma once

#include <cstdint>

#include "engine/cuda/kernels/intrinsics.cuh"

namespace rekindle::cuda {

// A warp group is this many warps, which issue each wgmma together.
inline constexpr int kGroupWarps = 4;

// A wgmma reads shared memory in "panels": tiles of 64 columns in the 128-byte swizzle. That
// swizzle repeats every 8 rows and is a function of the address, so a panel must start at a
// multiple of kSwizzleBytes.
inline constexpr int kPanelColumns = 64;
inline constexpr int kPanelRowBytes = 128;
inline constexpr int kSwizzleBytes = 8 * kPanelRowBytes;

__device__ __forceinline__ uint32_t FirstPanel() {
  return (SharedAddress() + kSwizzleBytes - 1) / kSwizzleBytes * kSwizzleBytes;
}

// Returns a panel's matrix descriptor, as the PTX manual defines it. Adding 1 to a descriptor moves
// its start by 16 bytes. `next_panel` is the distance to the next 64 columns, for an operand that
// is wider than one panel.
__device__ __forceinline__ uint64_t DescribePanel(uint32_t address, uint32_t next_panel = 16) {
  constexpr uint64_t kSwizzleOf128Bytes = 1;
  const uint32_t in_block = address & 0x3ffff;  // The higher bits name a cluster's thread block.
  return kSwizzleOf128Bytes << 62 | uint64_t{kSwizzleBytes / 16} << 32 | next_panel / 16 << 16 |
         in_block / 16;
}

}  // namespace rekindle::cuda

#ifdef __CUDACC__

#include <cudaTypedefs.h>

namespace rekindle::cuda {

// Works like __syncthreads(), but warps may reach it at different places in the code.
template <int kThreads>
__device__ __forceinline__ void SyncDivergentWarps() {
  asm volatile("barrier.sync 1, %0;" ::"n"(kThreads) : "memory");
}

// A thread must call this between its writes to shared memory and the barrier after which a wgmma
// reads them.
__device__ __forceinline__ void FenceSharedForWgmma() {
  asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
}

// Keeps the compiler from moving a use of these registers past this point.
__device__ __forceinline__ void Pin(float& value) { asm volatile("" : "+f"(value)::"memory"); }
__device__ __forceinline__ void Pin(uint32_t& value) { asm volatile("" : "+r"(value)::"memory"); }
template <typename T, int kCount>
__device__ __forceinline__ void Pin(T (&values)[kCount]) {
#pragma unroll
  for (int i = 0; i < kCount; ++i) Pin(values[i]);
}

// Call this before a run of wgmmas, with those of their register operands that other instructions
// have written.
template <typename... Registers>
__device__ __forceinline__ void BeginWgmmas(Registers&... registers) {
  (Pin(registers), ...);
  asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
}

#define REKINDLE_FIRST_32                                                                 \
  "%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, %16, %17, %18, " \
  "%19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31 "
#define REKINDLE_FIRST_64                                                                   \
  REKINDLE_FIRST_32                                                                         \
  ", %32, %33, %34, %35, %36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47, %48, " \
  "%49, %50, %51, %52, %53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63 "
#define REKINDLE_FIRST_112                                                                  \
  REKINDLE_FIRST_64                                                                         \
  ", %64, %65, %66, %67, %68, %69, %70, %71, %72, %73, %74, %75, %76, %77, %78, %79, %80, " \
  "%81, %82, %83, %84, %85, %86, %87, %88, %89, %90, %91, %92, %93, %94, %95, %96, %97, "   \
  "%98, %99, %100, %101, %102, %103, %104, %105, %106, %107, %108, %109, %110, %111 "
#define REKINDLE_FIRST_128                                                                 \
  REKINDLE_FIRST_112                                                                       \
  ", %112, %113, %114, %115, %116, %117, %118, %119, %120, %121, %122, %123, %124, %125, " \
  "%126, %127 "
#define REKINDLE_SUM(i) "+f"(sum[i][0]), "+f"(sum[i][1]), "+f"(sum[i][2]), "+f"(sum[i][3])
#define REKINDLE_SUMS(i) \
  REKINDLE_SUM(i), REKINDLE_SUM((i) + 1), REKINDLE_SUM((i) + 2), REKINDLE_SUM((i) + 3)

// Starts sum = a * b, plus the old `sum` if `adds` is set. `a` is 64 x 16, and `sum` has 64 rows
// and 8 * kFragments columns. Each warp holds 16 rows of both, in the fragments of MultiplyAdd().
// `b` describes a panel whose rows are b's columns, or b's rows if `kByRows` is set.
template <bool kByRows, int kFragments>
__device__ __forceinline__ void StartWgmma(float (&sum)[kFragments][4], const uint32_t (&a)[4],
                                           uint64_t b, bool adds) {
  if constexpr (kFragments == 8) {
    asm volatile(
        "{ .reg .pred adds; setp.ne.b32 adds, %37, 0; "
        "wgmma.mma_async.sync.aligned.m64n64k16.f32.bf16.bf16 {" REKINDLE_FIRST_32
        "}, {%32, %33, %34, %35}, %36, adds, 1, 1, %38; }"
        : REKINDLE_SUMS(0), REKINDLE_SUMS(4)
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b), "r"(int{adds}), "n"(int{kByRows}));
  } else if constexpr (kFragments == 32) {
    asm volatile(
        "{ .reg .pred adds; setp.ne.b32 adds, %133, 0; "
        "wgmma.mma_async.sync.aligned.m64n256k16.f32.bf16.bf16 {" REKINDLE_FIRST_128
        "}, {%128, %129, %130, %131}, %132, adds, 1, 1, %134; }"
        : REKINDLE_SUMS(0), REKINDLE_SUMS(4), REKINDLE_SUMS(8), REKINDLE_SUMS(12),
          REKINDLE_SUMS(16), REKINDLE_SUMS(20), REKINDLE_SUMS(24), REKINDLE_SUMS(28)
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b), "r"(int{adds}), "n"(int{kByRows}));
  } else {
    static_assert(kFragments == 16);
    asm volatile(
        "{ .reg .pred adds; setp.ne.b32 adds, %69, 0; "
        "wgmma.mma_async.sync.aligned.m64n128k16.f32.bf16.bf16 {" REKINDLE_FIRST_64
        "}, {%64, %65, %66, %67}, %68, adds, 1, 1, %70; }"
        : REKINDLE_SUMS(0), REKINDLE_SUMS(4), REKINDLE_SUMS(8), REKINDLE_SUMS(12)
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b), "r"(int{adds}), "n"(int{kByRows}));
  }
}

// Does the same with `a` in a panel too.
template <int kFragments>
__device__ __forceinline__ void StartWgmma(float (&sum)[kFragments][4], uint64_t a, uint64_t b,
                                           bool adds) {
  if constexpr (kFragments == 8) {
    asm volatile(
        "{ .reg .pred adds; setp.ne.b32 adds, %34, 0; "
        "wgmma.mma_async.sync.aligned.m64n64k16.f32.bf16.bf16 {" REKINDLE_FIRST_32
        "}, %32, %33, adds, 1, 1, 0, 0; }"
        : REKINDLE_SUMS(0), REKINDLE_SUMS(4)
        : "l"(a), "l"(b), "r"(int{adds}));
  } else if constexpr (kFragments == 28) {
    asm volatile(
        "{ .reg .pred adds; setp.ne.b32 adds, %114, 0; "
        "wgmma.mma_async.sync.aligned.m64n224k16.f32.bf16.bf16 {" REKINDLE_FIRST_112
        "}, %112, %113, adds, 1, 1, 0, 0; }"
        : REKINDLE_SUMS(0), REKINDLE_SUMS(4), REKINDLE_SUMS(8), REKINDLE_SUMS(12),
          REKINDLE_SUMS(16), REKINDLE_SUMS(20), REKINDLE_SUMS(24)
        : "l"(a), "l"(b), "r"(int{adds}));
  } else {
    static_assert(kFragments == 32);
    asm volatile(
        "{ .reg .pred adds; setp.ne.b32 adds, %130, 0; "
        "wgmma.mma_async.sync.aligned.m64n256k16.f32.bf16.bf16 {" REKINDLE_FIRST_128
        "}, %128, %129, adds, 1, 1, 0, 0; }"
        : REKINDLE_SUMS(0), REKINDLE_SUMS(4), REKINDLE_SUMS(8), REKINDLE_SUMS(12),
          REKINDLE_SUMS(16), REKINDLE_SUMS(20), REKINDLE_SUMS(24), REKINDLE_SUMS(28)
        : "l"(a), "l"(b), "r"(int{adds}));
  }
}

// Does the same in E4M3, with 32 columns of `a` in the fragments of MultiplyAddFp8(). These sums
// keep only about 14 bits, so a long one must be continued in other registers.
template <int kFragments>
__device__ __forceinline__ void StartFp8Wgmma(float (&sum)[kFragments][4], const uint32_t (&a)[4],
                                              uint64_t b, bool adds) {
  if constexpr (kFragments == 8) {
    asm volatile(
        "{ .reg .pred adds; setp.ne.b32 adds, %37, 0; "
        "wgmma.mma_async.sync.aligned.m64n64k32.f32.e4m3.e4m3 {" REKINDLE_FIRST_32
        "}, {%32, %33, %34, %35}, %36, adds, 1, 1; }"
        : REKINDLE_SUMS(0), REKINDLE_SUMS(4)
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b), "r"(int{adds}));
  } else {
    static_assert(kFragments == 16);
    asm volatile(
        "{ .reg .pred adds; setp.ne.b32 adds, %69, 0; "
        "wgmma.mma_async.sync.aligned.m64n128k32.f32.e4m3.e4m3 {" REKINDLE_FIRST_64
        "}, {%64, %65, %66, %67}, %68, adds, 1, 1; }"
        : REKINDLE_SUMS(0), REKINDLE_SUMS(4), REKINDLE_SUMS(8), REKINDLE_SUMS(12)
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b), "r"(int{adds}));
  }
}

__device__ __forceinline__ void CommitWgmmas() {
  asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}

// Waits for all committed groups of wgmmas except the newest `kPending`. Until a wgmma has been
// waited for, its operands must not be touched.
template <int kPending, typename... Sums>
__device__ __forceinline__ void WaitForWgmmas(Sums&... sums) {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(kPending) : "memory");
  (Pin(sums), ...);
}

// These change the number of registers of each thread in a warp group, all of which must call them.
// TakeRegisters() waits until other groups of the thread block have given up enough.
template <int kCount>
__device__ __forceinline__ void GiveUpRegisters() {
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(kCount));
}
template <int kCount>
__device__ __forceinline__ void TakeRegisters() {
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(kCount));
}

// Launches clusters of two: thread blocks 2i and 2i + 1 run together, and can reach each other's
// shared memory.
template <typename Args>
cudaError_t LaunchPairs(void (*kernel)(Args), int pairs, int threads, int shared_bytes,
                        cudaStream_t stream, const Args& args) {
  return Launch<2>(kernel, dim3(2 * pairs), threads, shared_bytes, stream, args);
}

__device__ __forceinline__ void SyncPair() {
  asm volatile("barrier.cluster.arrive; barrier.cluster.wait;" ::: "memory");
}

// Creates an mbarrier in 8 bytes of shared memory. A phase of it ends when it has had `arrivals`
// arrivals, and all the bytes that they expect. SyncPair(), or __syncthreads() outside a
// cluster, must come before its first use.
__device__ __forceinline__ void InitBarrier(uint32_t barrier, int arrivals) {
  asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(barrier), "r"(arrivals) : "memory");
  asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
}
__device__ __forceinline__ void ArriveExpecting(uint32_t barrier, int bytes) {
  asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(barrier), "r"(bytes)
               : "memory");
}
// This takes no branch. One between two wgmmas can make ptxas wait for each wgmma in turn.
__device__ __forceinline__ void ArriveIf(bool arrives, uint32_t barrier) {
  asm volatile(
      "{ .reg .pred arrives; setp.ne.b32 arrives, %1, 0; "
      "@arrives mbarrier.arrive.shared::cta.b64 _, [%0]; }" ::"r"(barrier),
      "r"(int{arrives})
      : "memory");
}
// Arrives at the barrier in the pair's thread block `rank`.
__device__ __forceinline__ void ArriveInPair(uint32_t barrier, int rank) {
  asm volatile(
      "{ .reg .b32 there; mapa.shared::cluster.u32 there, %0, %1; "
      "mbarrier.arrive.shared::cluster.b64 _, [there]; }" ::"r"(barrier),
      "r"(rank)
      : "memory");
}
// Waits until the phase of this parity has ended. A barrier's first phase is even.
__device__ __forceinline__ void WaitForPhase(uint32_t barrier, uint32_t parity) {
  asm volatile(
      "{ .reg .pred ended; again: mbarrier.try_wait.parity.shared::cta.b64 ended, [%0], %1; "
      "@!ended bra again; }" ::"r"(barrier),
      "r"(parity)
      : "memory");
}

// Starts a copy to shared memory, whose bytes count towards `barrier` as they arrive. Both
// addresses and the size must be multiples of 16.
__device__ __forceinline__ void LoadBytes(uint32_t to, const void* from, int size_bytes,
                                          uint32_t barrier) {
  asm volatile(
      "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes "
      "[%0], [%1], %2, [%3];" ::"r"(to),
      "l"(from), "r"(size_bytes), "r"(barrier)
      : "memory");
}

// Describes a row-major matrix to the tensor copy engine, which loads it in panels of `panel_rows`.
using PanelMap = CUtensorMap;
inline cudaError_t MapPanels(PanelMap& map, const Bf16* matrix, int rows, int columns,
                             int panel_rows) {
  static const auto encode = [] {
    constexpr char kName[] = "cuTensorMapEncodeTiled";
    void* function = nullptr;
#if CUDART_VERSION >= 12050
    cudaGetDriverEntryPointByVersion(kName, &function, 12000, cudaEnableDefault);
#else
    cudaGetDriverEntryPoint(kName, &function, cudaEnableDefault);
#endif
    return reinterpret_cast<PFN_cuTensorMapEncodeTiled_v12000>(function);
  }();
  if (encode == nullptr) return cudaErrorSymbolNotFound;
  const cuuint64_t sizes[] = {static_cast<cuuint64_t>(columns), static_cast<cuuint64_t>(rows)};
  const cuuint64_t row_bytes[] = {columns * sizeof(Bf16)};
  const cuuint32_t box[] = {kPanelColumns, static_cast<cuuint32_t>(panel_rows)};
  const cuuint32_t steps[] = {1, 1};
  const CUresult result =
      encode(&map, CU_TENSOR_MAP_DATA_TYPE_BFLOAT16, 2, const_cast<Bf16*>(matrix), sizes, row_bytes,
             box, steps, CU_TENSOR_MAP_INTERLEAVE_NONE, CU_TENSOR_MAP_SWIZZLE_128B,
             CU_TENSOR_MAP_L2_PROMOTION_L2_256B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  return result == CUDA_SUCCESS ? cudaSuccess : cudaErrorInvalidValue;
}

// Starts loading a panel, with zeros for what lies outside the matrix. The bytes count towards
// `barrier` as they arrive.
__device__ __forceinline__ void LoadPanel(uint32_t to, const PanelMap& map, int row, int column,
                                          uint32_t barrier) {
  asm volatile(
      "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes "
      "[%0], [%1, {%2, %3}], [%4];" ::"r"(to),
      "l"(&map), "r"(column), "r"(row), "r"(barrier)
      : "memory");
}
// Loads a panel to the same place in both thread blocks of a pair, and counts its bytes at the
// barrier of each.
__device__ __forceinline__ void LoadPanelForPair(uint32_t to, const PanelMap& map, int row,
                                                 int column, uint32_t barrier) {
  asm volatile(
      "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes"
      ".multicast::cluster [%0], [%1, {%2, %3}], [%4], %5;" ::"r"(to),
      "l"(&map), "r"(column), "r"(row), "r"(barrier), "h"(uint16_t{0b11})
      : "memory");
}

}  // namespace rekindle::cuda

#endif  // __CUDACC__
