// Describes a prompt by the names and lengths of its parts, so that millions of prompts fit into
// memory and only those being sent need their tokens.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "core/token.h"

namespace rekindle {

// The first `length` tokens of the endless pseudo-random text named `content`.
struct PromptSegment {
  uint64_t content = 0;
  int length = 0;
  bool is_answer = false;  // Whether it stands for the model's answer in an earlier turn.

  bool operator==(const PromptSegment&) const = default;
};

// The ids that prompts are drawn from. The default avoids the special tokens of common models.
struct TokenRange {
  Token first = 1000;
  int count = 30000;
};

// Hashes the pair with SplitMix64. Every name and random choice in a workload comes from this.
constexpr uint64_t MixBits(uint64_t name, uint64_t index) {
  uint64_t bits = name + (index + 1) * 0x9e3779b97f4a7c15;
  bits = (bits ^ (bits >> 30)) * 0xbf58476d1ce4e5b9;
  bits = (bits ^ (bits >> 27)) * 0x94d049bb133111eb;
  return bits ^ (bits >> 31);
}

// Maps `bits` to a number in [0, 1).
constexpr double UnitInterval(uint64_t bits) { return static_cast<double>(bits >> 11) * 0x1p-53; }

constexpr Token TokenAt(uint64_t content, int position, TokenRange range = {}) {
  return range.first + static_cast<Token>((MixBits(content, position) >> 32) * range.count >> 32);
}

int PromptLength(std::span<const PromptSegment> prompt);

std::vector<Token> PromptTokens(std::span<const PromptSegment> prompt, TokenRange range = {});

}  // namespace rekindle
