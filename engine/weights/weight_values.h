// The meaning of WeightData, written plainly. Devices have their own, faster readers.
#pragma once

#include <cstdint>
#include <span>

#include "core/base/status.h"
#include "engine/program/weight.h"
#include "engine/weight_data.h"

namespace rekindle {

// Fails, naming the weight, unless its encoding fits its shape and `data` has the sizes and the
// ranges that engine/weight_data.h states.
Status CheckWeightData(const Weight& weight, const WeightData& data);

// Writes the values of one row to `out`, which has one element for each column, in the order of the
// inputs. `row` counts over all experts.
void DecodeRow(const Weight& weight, const WeightData& data, int64_t row, std::span<float> out);

}  // namespace rekindle
