// Keeps BF16 weights exactly in about 12 bits each, so that a decode step reads less memory.
//
// Nearly all of a matrix's exponents lie within 16 consecutive values. Counted from the lowest of
// those, an exponent leaves its four high bits spare. A group is four consecutive steps of depth in
// a panel of a FloatMatrix. It stores the first three steps, whose spare bits hold the fourth.
//
// A group that has any other exponent is stored as plain BF16 after the matrix's panels, and its
// place holds a marker and the distance to it. In a trained model, that is a few groups in 100.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "engine/cpu/layout.h"
#include "engine/tensor_elements.h"

namespace rekindle::cpu {

inline constexpr int kGroupSteps = 4;
inline constexpr ptrdiff_t kPlainStepBytes = kColumnMultiple * sizeof(uint16_t);
inline constexpr ptrdiff_t kPlainGroupBytes = kGroupSteps * kPlainStepBytes;
inline constexpr ptrdiff_t kTrimmedGroupBytes = (kGroupSteps - 1) * kPlainStepBytes;

// The spare bits of step 0 hold the fourth step's lowest four bits, and those of step 1 the next
// four. Those of step 2 hold its sign and the rest of its exponent.
inline constexpr uint16_t kSpareBits = 0x7800;
// No trimmed group begins with this, because the weight that it would take counts as not fitting.
inline constexpr uint32_t kPlainMarker = 0xffffffff;
inline constexpr ptrdiff_t kPlainDistanceOffset = 8;

inline bool IsPlainGroup(const std::byte* group) {
  return ReadUnaligned<uint32_t>(group) == kPlainMarker;
}

// IsPlainGroup() must hold.
inline const std::byte* PlainGroupOf(const std::byte* group) {
  return group + ReadUnaligned<int64_t>(group + kPlainDistanceOffset);
}

// Trims the weights of one matrix.
class Bf16Trimmer {
 public:
  // Chooses the exponents that fit the most of these weights.
  explicit Bf16Trimmer(std::span<const std::byte> weights);

  // Adding this to the bits of a trimmed weight gives it back its exponent.
  uint16_t base() const { return base_; }

  // Returns whether kGroupSteps consecutive weights can be trimmed.
  bool Fits(const std::byte* weights) const {
    // The sign bits are set, so that no weight borrows from its neighbour. One that is too small
    // then clears its sign bit, and one that is too large reaches its spare bits.
    const uint64_t above = (ReadUnaligned<uint64_t>(weights) | InEach(kSignBit)) - InEach(base_);
    const uint64_t outside = (above ^ InEach(kSignBit)) & InEach(kSignBit | kSpareBits);
    // The largest magnitude is left out too, since it could make a marker.
    return (outside | ((above + InEach(1)) & InEach(kSpareBits))) == 0;
  }

  // Writes a group to `to`. If it does not fit, it goes to `spill`, which then moves on.
  void Write(const std::byte* plain_group, std::byte* to, std::byte*& spill) const;

 private:
  static constexpr uint16_t kSignBit = 0x8000;

  // Repeats 16 bits four times, so that arithmetic on a word treats four weights at once.
  static constexpr uint64_t InEach(uint16_t bits) { return bits * 0x0001'0001'0001'0001ULL; }

  uint16_t base_ = 0;
};

// Returns the BF16 bits of the weight in place `slot` of one of a group's steps.
uint16_t ReadTrimmed(const std::byte* group, int step, int slot, uint16_t base);

}  // namespace rekindle::cpu
