#include "engine/cpu/trimmed_bf16.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <numeric>

namespace rekindle::cpu {
namespace {

constexpr int kMantissaBits = 7;
constexpr int kKeptExponents = 16;
// This many weights of a matrix are enough to choose its exponents.
constexpr size_t kExponentSamples = 1 << 16;

}  // namespace

Bf16Trimmer::Bf16Trimmer(std::span<const std::byte> weights) {
  const size_t count = weights.size() / sizeof(uint16_t);
  std::array<int, 256> uses{};
  // An odd stride does not keep to a few of the columns.
  for (size_t i = 0; i < count; i += count / kExponentSamples | 1) {
    ++uses[ReadUnaligned<uint16_t>(weights.data(), i) >> kMantissaBits & 0xff];
  }
  int most = -1;
  for (auto first = uses.begin(); first + kKeptExponents <= uses.end(); ++first) {
    const int kept = std::reduce(first, first + kKeptExponents);
    if (kept > most) {
      most = kept;
      base_ = static_cast<uint16_t>((first - uses.begin()) << kMantissaBits);
    }
  }
}

void Bf16Trimmer::Write(const std::byte* plain_group, std::byte* to, std::byte*& spill) const {
  bool fits = true;
  for (ptrdiff_t at = 0; at < kPlainGroupBytes; at += sizeof(uint64_t)) {
    fits = Fits(plain_group + at) && fits;
  }
  if (!fits) {
    const int64_t distance = spill - to;
    std::memcpy(to, &kPlainMarker, sizeof(kPlainMarker));
    std::memcpy(to + kPlainDistanceOffset, &distance, sizeof(distance));
    spill = std::copy_n(plain_group, kPlainGroupBytes, spill);
    return;
  }
  for (ptrdiff_t at = 0; at < kPlainStepBytes; at += sizeof(uint64_t)) {
    const auto trimmed = [&](int step) {
      return ReadUnaligned<uint64_t>(plain_group + step * kPlainStepBytes + at) - InEach(base_);
    };
    const uint64_t last = trimmed(kGroupSteps - 1);
    const uint64_t twelve_bits = (last & ~InEach(kSignBit)) | (last & InEach(kSignBit)) >> 4;
    for (int step = 0; step < kGroupSteps - 1; ++step) {
      const uint64_t word = trimmed(step) | (twelve_bits << (11 - 4 * step) & InEach(kSpareBits));
      std::memcpy(to + step * kPlainStepBytes + at, &word, sizeof(word));
    }
  }
}

uint16_t ReadTrimmed(const std::byte* group, int step, int slot, uint16_t base) {
  const auto read = [&](const std::byte* steps, int index) {
    return ReadUnaligned<uint16_t>(steps + index * kPlainStepBytes, slot);
  };
  if (IsPlainGroup(group)) return read(PlainGroupOf(group), step);
  if (step < kGroupSteps - 1) return (read(group, step) & ~kSpareBits) + base;
  int bits = 0;
  for (int i = 0; i < kGroupSteps - 1; ++i) bits |= (read(group, i) & kSpareBits) >> (11 - 4 * i);
  // Adding the spare bits carries the sign from the lowest of them to its place.
  return ((bits + kSpareBits) & ~kSpareBits) + base;
}

}  // namespace rekindle::cpu
