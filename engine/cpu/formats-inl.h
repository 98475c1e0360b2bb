// How the right-hand operand of a product is read, in each of the types that it may be stored in.
#if defined(REKINDLE_CPU_FORMATS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef REKINDLE_CPU_FORMATS_INL_H
#undef REKINDLE_CPU_FORMATS_INL_H
#else
#define REKINDLE_CPU_FORMATS_INL_H
#endif

#include <hwy/highway.h>

#include <cstddef>
#include <cstdint>

#include "engine/cpu/trimmed_bf16.h"
#include "engine/cpu/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace rekindle::cpu::HWY_NAMESPACE {

inline constexpr int kPanelColumns = 2 * kLanes;

// Each format widens one row of a panel to two vectors.
struct Bf16Format {
  static constexpr ptrdiff_t kBytes = 2;
  static HWY_INLINE void Widen(const std::byte* from, Vector& first, Vector& second) {
    Widen(LoadPairs(from), first, second);
  }

  static HWY_INLINE hn::Vec<Words> LoadPairs(const std::byte* from) {
    return hn::LoadU(kWords, reinterpret_cast<const uint32_t*>(from));
  }

  static HWY_INLINE void Widen(hn::Vec<Words> pairs, Vector& first, Vector& second) {
    first = hn::BitCast(kFloats, hn::ShiftLeft<16>(pairs));
    second = hn::BitCast(kFloats, hn::And(pairs, HighHalves()));
  }

  static HWY_INLINE hn::Vec<Words> HighHalves() {
    constexpr uint32_t kMask = 0xffff0000;
#if HWY_TARGET == HWY_AVX2
    // The mask is read from memory each time, because GCC spills sums if a tile needs all 16
    // registers.
    alignas(32) static constexpr uint32_t kMasks[] = {kMask, kMask, kMask, kMask,
                                                      kMask, kMask, kMask, kMask};
    return hn::Load(kWords, Opaque(kMasks));
#else
    return hn::Set(kWords, kMask);
#endif
  }
};

// This is the layout of trimmed_bf16.h, which needs panels of kColumnMultiple columns.
struct TrimmedFormat {
  // Returns one step of a group that is not plain, as Bf16Format::LoadPairs() would.
  static HWY_INLINE hn::Vec<Words> LoadPairs(const std::byte* group, int step,
                                             hn::Vec<Words> base) {
    const auto spare = hn::Set(kWords, kSpareBits * 0x10001U);
    if (step < kGroupSteps - 1) {
      return hn::Add(hn::AndNot(spare, Bf16Format::LoadPairs(group + step * kPlainStepBytes)),
                     base);
    }
    // The steps are loaded again, because no registers are left to keep them in.
    group = Opaque(group);
    auto bits = hn::ShiftRight<4>(hn::And(Bf16Format::LoadPairs(group), spare));
    bits =
        hn::ShiftRight<4>(hn::OrAnd(bits, Bf16Format::LoadPairs(group + kPlainStepBytes), spare));
    bits = hn::ShiftRight<3>(
        hn::OrAnd(bits, Bf16Format::LoadPairs(group + 2 * kPlainStepBytes), spare));
    return hn::Add(hn::AndNot(spare, hn::Add(bits, spare)), base);
  }
};

struct F16Format {
  static constexpr ptrdiff_t kBytes = 2;
  static HWY_INLINE void Widen(const std::byte* from, Vector& first, Vector& second) {
    const hn::Rebind<hwy::float16_t, Floats> halves;
    const auto* elements = reinterpret_cast<const hwy::float16_t*>(from);
    first = hn::PromoteTo(kFloats, hn::LoadU(halves, elements));
    second = hn::PromoteTo(kFloats, hn::LoadU(halves, elements + kLanes));
  }
};

struct Int8Format {
  static constexpr ptrdiff_t kBytes = 1;
  static HWY_INLINE void Widen(const std::byte* from, Vector& first, Vector& second) {
    const hn::Rebind<int8_t, Floats> bytes;
    const hn::RebindToSigned<Floats> integers;
    const auto* elements = reinterpret_cast<const int8_t*>(from);
    first = hn::ConvertTo(kFloats, hn::PromoteTo(integers, hn::LoadU(bytes, elements)));
    second = hn::ConvertTo(kFloats, hn::PromoteTo(integers, hn::LoadU(bytes, elements + kLanes)));
  }
};

struct F32Format {
  static constexpr ptrdiff_t kBytes = 4;
  static HWY_INLINE void Widen(const std::byte* from, Vector& first, Vector& second) {
    first = hn::LoadU(kFloats, reinterpret_cast<const float*>(from));
    second = hn::LoadU(kFloats, reinterpret_cast<const float*>(from) + kLanes);
  }
};

// The bytes that one step of depth takes in a panel.
template <typename Format>
inline constexpr ptrdiff_t kStepBytes = kPanelColumns* Format::kBytes;
template <>
inline constexpr ptrdiff_t kStepBytes<TrimmedFormat> = kTrimmedGroupBytes / kGroupSteps;

}  // namespace rekindle::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
