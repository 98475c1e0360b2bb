// Checks one product against the reference, at shapes that a whole model would make too slow.
#pragma once

#include <cstdint>
#include <vector>

#include "core/base/status.h"
#include "engine/backend.h"
#include "engine/check/forward_check.h"
#include "engine/check/product_program.h"

namespace rekindle {

struct ProductCase {
  ProductShape shape;
  // The tokens of each step, up to Backend::kReadableTokens. They form one prompt, except
  // that for kLogits each is a slice of its own.
  std::vector<int> tokens;
  bool spreads_work = true;
  uint64_t seed = 0;  // It also chooses the type of the scales; see RandomWeightData().
};

// Multiplies random weights by three kinds of input. Rows of only -c, 0 and c survive rounding to 8
// bits, so they are compared tightly. Rows whose size changes along their length show whether each
// part of an input gets its own scale. Rows of zeros have no scale at all, and make all experts
// tie.
Status CheckProduct(Device& device, const ProductCase& test, CheckedKernels& checked);

}  // namespace rekindle
