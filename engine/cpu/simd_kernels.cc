#include "engine/cpu/simd_kernels.h"

// This leaves AVX-512, AVX2, NEON and the portable fallback. SVE is disabled because its vectors
// cannot be kept in arrays.
#define HWY_DISABLED_TARGETS \
  (HWY_SSSE3 | HWY_SSE4 | HWY_AVX3_DL | HWY_SVE | HWY_SVE2 | HWY_SVE_256 | HWY_SVE2_128)

// Highway includes this file again for each target.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "engine/cpu/simd_kernels.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "engine/cpu/attention-inl.h"
#include "engine/cpu/experts-inl.h"
#include "engine/cpu/mat_mul-inl.h"
#include "engine/cpu/recurrent-inl.h"
#include "engine/cpu/rope-inl.h"
#include "engine/cpu/rows-inl.h"

namespace rekindle::cpu::HWY_NAMESPACE {

constexpr SimdKernels kSimd = {.name = kTargetName,
                               .panel_columns = kPanelColumns,
                               .trims_bf16 = TrimsBf16,
                               .mat_mul = MatMul,
                               .attend = Attend,
                               .rotate_and_store = RotateAndStore,
                               .convolve = Convolve,
                               .recur = Recur,
                               .add_and_norm = AddAndNorm,
                               .add_terms = AddTerms,
                               .gate_and_norm = GateAndNorm,
                               .apply_gate = ApplyGate,
                               .route = Route,
                               .sigmoid_of_dot = SigmoidOfDot,
                               .add_rows = AddRows};

}  // namespace rekindle::cpu::HWY_NAMESPACE

#if HWY_ONCE
namespace rekindle::cpu {

std::vector<SimdKernels> SupportedSimd() {
  std::vector<SimdKernels> supported;
  const auto offer = [&](int64_t target, const SimdKernels* simd) {
    if (simd != nullptr && (hwy::SupportedTargets() & target) != 0) supported.push_back(*simd);
  };
  offer(HWY_AVX3 & ~HWY_STATIC_TARGET, HWY_CHOOSE_AVX3(kSimd));
  offer(HWY_AVX2 & ~HWY_STATIC_TARGET, HWY_CHOOSE_AVX2(kSimd));
  offer(HWY_NEON & ~HWY_STATIC_TARGET, HWY_CHOOSE_NEON(kSimd));
  supported.push_back(HWY_STATIC_DISPATCH(kSimd));
  return supported;
}

}  // namespace rekindle::cpu
#endif
