// A model's forward pass as data. A family builds it from config.json alone, and every backend and
// the reference run it.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "engine/program/kv_layout.h"
#include "engine/program/ops.h"
#include "engine/program/weight.h"

namespace rekindle {

// What a value is for. A backend chooses a value's precision and layout from its kind alone.
enum class ValueKind : uint8_t {
  kResidual,  // A sum over layers. It needs FP32, since each layer would add a rounding error.
  kOperand,   // The input of a product. 16 bits are enough.
  kResult,    // The output of a product. 16 bits are enough.
  kScores,    // A few numbers in FP32, such as a router's score for each expert.
  // The chosen experts' numbers in ascending order, and then their shares. So the width is twice
  // Route::top_k. Backend::ReadValue() gives the numbers as floats.
  kRouting,
  kLogits,  // One column for each token of the vocabulary, in FP32.
};

// A matrix that exists during a step.
struct ValueInfo {
  ValueKind kind = ValueKind::kResult;
  int width = 0;
  // If set, there is a row for each slice that samples a token. Otherwise there is one for each
  // token of the step.
  bool sampled_rows_only = false;

  bool operator==(const ValueInfo&) const = default;
};

// The most experts in a layer, and the most that a token may choose.
inline constexpr int kMaxExperts = 1024;
inline constexpr int kMaxChosenExperts = 32;

// A whole program ends with the operation that writes its one kLogits value. Checks and timings
// also run programs from which operations have been removed. A backend must run those too: a value
// that nothing has written holds zeros or what earlier steps left, and so may the logits.
struct Program {
  std::vector<Op> ops;
  std::vector<ValueInfo> values;
  std::vector<Weight> weights;
  // With a table of n entries, RoPE rotates elements i and i + n of a head as a pair, by the angle
  // position * table[i], and leaves the elements from 2 * n on as they are. n is a multiple of 8,
  // and may be 0. The product is taken in single precision, as the transformers library does.
  std::vector<std::vector<float>> rope_frequencies;
  KvLayout kv;
  int vocab = 0;
};

// Returns a text that is equal for two programs only if they compute the same from the same
// tensors. It leaves out the KvType, which the name of a device's KV format covers.
std::string Describe(const Program& program);

}  // namespace rekindle
