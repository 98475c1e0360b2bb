#pragma once

#include <cstdint>

namespace rekindle {

// A stream of random bits that can be read at any position. It is SplitMix64, started from a
// scrambled seed so that neighbouring seeds give unrelated streams.
class CounterRandom {
 public:
  explicit constexpr CounterRandom(uint64_t seed) : start_(Scramble(seed)) {}

  constexpr uint64_t At(uint64_t counter) const {
    return Scramble(start_ + (counter + 1) * 0x9e3779b97f4a7c15U);
  }

 private:
  static constexpr uint64_t Scramble(uint64_t bits) {
    bits = (bits ^ (bits >> 30)) * 0xbf58476d1ce4e5b9U;
    bits = (bits ^ (bits >> 27)) * 0x94d049bb133111ebU;
    return bits ^ (bits >> 31);
  }

  uint64_t start_;
};

}  // namespace rekindle
