// Joins matrices that a checkpoint stores apart, and perhaps in different encodings, into one
// weight.
#pragma once

#include <cstdint>
#include <span>

#include "core/base/status.h"
#include "engine/program/weight.h"
#include "engine/weight_data.h"

namespace rekindle {

// Returns the smallest encoding for `weight` that holds the values of all `parts` exactly. It is
// kFloat if there is none. The parts are listed expert by expert, and those of one expert that
// reorder their inputs must all have the same order.
Encoding JoinEncodings(const Weight& weight, std::span<const Encoding> parts);

// Copies row `part_row` of a part to row `row` of the whole, which has the packed encoding that
// JoinEncodings() gave. Scales are rounded to the type of the whole.
void CopyPackedRow(const Weight& part, const WeightData& part_data, int64_t part_row,
                   const Weight& whole, WeightData& data, int64_t row);

}  // namespace rekindle
