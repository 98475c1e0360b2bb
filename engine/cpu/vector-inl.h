// The vector type of one SIMD target, and arithmetic that several kernels share.
#if defined(REKINDLE_CPU_VECTOR_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef REKINDLE_CPU_VECTOR_INL_H
#undef REKINDLE_CPU_VECTOR_INL_H
#else
#define REKINDLE_CPU_VECTOR_INL_H
#endif

#include <hwy/highway.h>

#include <numbers>
#include <string_view>

HWY_BEFORE_NAMESPACE();
namespace rekindle::cpu::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

using Floats = hn::ScalableTag<float>;
using Words = hn::RebindToUnsigned<Floats>;
using Vector = hn::Vec<Floats>;

inline constexpr Floats kFloats;
inline constexpr Words kWords;
inline constexpr int kLanes = hn::MaxLanes(kFloats);

#if HWY_TARGET == HWY_AVX3
inline constexpr std::string_view kTargetName = "avx512";
inline constexpr int kRegisters = 32;
#elif HWY_TARGET == HWY_AVX2
inline constexpr std::string_view kTargetName = "avx2";
inline constexpr int kRegisters = 16;
#elif HWY_TARGET == HWY_NEON
inline constexpr std::string_view kTargetName = "neon";
inline constexpr int kRegisters = 32;
#else
inline constexpr std::string_view kTargetName = kLanes == 1 ? "scalar" : "portable";
inline constexpr int kRegisters = 16;
#endif

// Hides where a pointer came from, so that GCC computes nothing from it ahead of time. GCC would
// otherwise keep, and spill, an address for each row of a tile.
template <typename T>
HWY_INLINE T* Opaque(T* pointer) {
  asm volatile("" : "+r"(pointer));
  return pointer;
}

// Returns sum + a * b. On x86 it fixes the form of the instruction. Given the choice of three
// forms, GCC moves a tile's sums from register to register, and some end up in memory.
HWY_INLINE Vector AddProduct(Vector sum, Vector a, Vector b) {
#if HWY_TARGET == HWY_AVX2 || HWY_TARGET == HWY_AVX3
  auto raw = sum.raw;
  asm("vfmadd231ps %2, %1, %0" : "+v"(raw) : "v"(a.raw), "v"(b.raw));
  return Vector{raw};
#else
  return hn::MulAdd(a, b, sum);
#endif
}

HWY_INLINE Vector Splat(float value) { return hn::Set(kFloats, value); }

HWY_INLINE float SumOf(Vector lanes) { return hn::GetLane(hn::SumOfLanes(kFloats, lanes)); }

HWY_INLINE void Scale(float* at, Vector factor) {
  hn::Store(hn::Mul(hn::Load(kFloats, at), factor), kFloats, at);
}

// Returns 2^x for x <= 0, within 3 units in the last place. It is exactly 1 at 0. It is exactly 0
// below -64, which is what masks keys, and keeps slow subnormal numbers out of later arithmetic.
HWY_INLINE Vector Exp2(Vector x) {
  // Adding this rounds to an integer, which is left in the low bits.
  const Vector shifter = Splat(0x1.8p23F);
  const Vector shifted = hn::Add(x, shifter);
  const Vector fraction = hn::Sub(x, hn::Sub(shifted, shifter));
  // The coefficients are those of the Taylor series: ln(2)^n / n!.
  Vector power = hn::MulAdd(Splat(1.5403530e-4F), fraction, Splat(1.3333558e-3F));
  power = hn::MulAdd(power, fraction, Splat(9.6181291e-3F));
  power = hn::MulAdd(power, fraction, Splat(5.5504109e-2F));
  power = hn::MulAdd(power, fraction, Splat(2.4022651e-1F));
  power = hn::MulAdd(power, fraction, Splat(6.9314718e-1F));
  power = hn::MulAdd(power, fraction, Splat(1));
  const auto exponent = hn::ShiftLeft<23>(hn::BitCast(kWords, shifted));
  const Vector result = hn::BitCast(kFloats, hn::Add(hn::BitCast(kWords, power), exponent));
  return hn::IfThenZeroElse(hn::Lt(x, Splat(-64)), result);
}

// Returns x * sigmoid(z).
HWY_INLINE Vector TimesSigmoid(Vector x, Vector z) {
  const Vector decay = Exp2(hn::Mul(hn::Abs(z), Splat(-std::numbers::log2e_v<float>)));
  const Vector above = hn::IfThenElse(hn::Lt(z, hn::Zero(kFloats)), hn::Mul(x, decay), x);
  return hn::Div(above, hn::Add(decay, Splat(1)));
}

HWY_INLINE Vector Sigmoid(Vector x) { return TimesSigmoid(Splat(1), x); }
HWY_INLINE Vector Silu(Vector x) { return TimesSigmoid(x, x); }

}  // namespace rekindle::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
