// Programs with a single product, so that one can be checked or timed at any shape.
#pragma once

#include "engine/program/program.h"

namespace rekindle {

enum class ProductKind { kLinear, kGated, kLogits, kExperts };

struct ProductShape {
  ProductKind kind = ProductKind::kLinear;
  int inputs = 0;
  int outputs = 0;  // For kExperts, this is the width of one expert.
  // A group that is wider than a row is cut down to the row.
  Encoding encoding{};
  bool has_bias = false;  // Only for kLinear.
  int experts = 0;
  int chosen_experts = 0;
  bool renormalizes = true;

  bool operator==(const ProductShape&) const = default;
};

// A group size that stands for a whole row.
inline constexpr int kWholeRow = 1 << 30;

// Returns a program that embeds each token, normalises it, and ends with the product. Experts come
// with their router and Route. Its first weights are the table, the norm's scale and any router,
// which are kFloat. For kLogits, the size of the vocabulary is `shape.outputs` and not `vocab`.
Program ProductProgram(const ProductShape& shape, int vocab);

}  // namespace rekindle
