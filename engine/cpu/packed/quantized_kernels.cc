#include "engine/cpu/packed/quantized_kernels.h"

#include "core/base/status.h"

// These are the targets of simd_kernels.cc.
#define HWY_DISABLED_TARGETS \
  (HWY_SSSE3 | HWY_SSE4 | HWY_AVX3_DL | HWY_SVE | HWY_SVE2 | HWY_SVE_256 | HWY_SVE2_128)

// Highway includes this file again for each target.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "engine/cpu/packed/quantized_kernels.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "engine/cpu/packed/multiply-inl.h"
#include "engine/cpu/packed/prepare-inl.h"

#if HWY_ARCH_X86
#include <cpuid.h>
#endif

namespace rekindle::cpu::HWY_NAMESPACE {

void AddQuantizedKernels(std::vector<QuantizedKernels>& list) {
#if HWY_TARGET == HWY_AVX3
  if (__builtin_cpu_supports("avx512vnni")) {
    list.push_back({kTargetName, "avx512-vnni", PrepareRow, MultiplyQuantized<true>});
  }
#elif HWY_TARGET == HWY_AVX2
  // Clang 14's __builtin_cpu_supports() does not know AVX-VNNI.
  unsigned eax = 0, ebx = 0, ecx = 0, edx = 0;
  if (__get_cpuid_count(7, 1, &eax, &ebx, &ecx, &edx) != 0 && (eax & bit_AVXVNNI) != 0) {
    list.push_back({kTargetName, "avx2-vnni", PrepareRow, MultiplyQuantized<true>});
  }
#endif
  list.push_back({kTargetName, kTargetName, PrepareRow, MultiplyQuantized<false>});
}

}  // namespace rekindle::cpu::HWY_NAMESPACE

#if HWY_ONCE
namespace rekindle::cpu {
namespace {

// Rows are an odd number of cache lines apart, so that the same block of each falls into another
// set of the cache.
size_t PreparedStride(int depth, size_t block_bytes) {
  const size_t lines =
      DivideUp<size_t>(DivideUp(depth, kBlockDepth) * block_bytes, kCacheLineBytes);
  return (lines | 1) * kCacheLineBytes;
}

}  // namespace

size_t MaxPreparedRowBytes(int depth) { return PreparedStride(depth, sizeof(WordInputs)); }

size_t PreparedRowBytes(const QuantizedMatrix& matrix) {
  return PreparedStride(
      matrix.depth, HasByteCodes(matrix.encoding.format) ? sizeof(WordInputs) : sizeof(ByteInputs));
}

std::vector<QuantizedKernels> SupportedQuantizedKernels() {
  std::vector<QuantizedKernels> supported;
  const auto offer = [&](int64_t target, void (*add)(std::vector<QuantizedKernels>&)) {
    if (add != nullptr && (hwy::SupportedTargets() & target) != 0) add(supported);
  };
  offer(HWY_AVX3 & ~HWY_STATIC_TARGET, HWY_CHOOSE_AVX3(AddQuantizedKernels));
  offer(HWY_AVX2 & ~HWY_STATIC_TARGET, HWY_CHOOSE_AVX2(AddQuantizedKernels));
  offer(HWY_NEON & ~HWY_STATIC_TARGET, HWY_CHOOSE_NEON(AddQuantizedKernels));
  HWY_STATIC_DISPATCH(AddQuantizedKernels)(supported);
  return supported;
}

QuantizedKernels QuantizedKernelsFor(std::string_view target) {
  const std::vector<QuantizedKernels> supported = SupportedQuantizedKernels();
  const auto found = std::ranges::find(supported, target, &QuantizedKernels::target);
  REKINDLE_CHECK(found != supported.end());
  return *found;
}

}  // namespace rekindle::cpu
#endif
