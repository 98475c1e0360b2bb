// The meaning of WeightData, written plainly. Devices have their own, faster readers.
#pragma once

#include <cstdint>
#include <span>

#include "core/base/status.h"
#include "engine/program/weight.h"
#include "engine/weight_data.h"

namespace rekindle {

// Fails, naming the weight, unless its encoding fits its shape.
Status CheckEncoding(const Weight& weight);

// Fails, naming the weight, unless its encoding fits its shape and `data` has the sizes and the
// ranges that engine/weight_data.h states.
Status CheckWeightData(const Weight& weight, const WeightData& data);

// The bytes that one row takes in each array of a WeightData.
struct RowBytes {
  int64_t values = 0;
  int64_t scales = 0;
  int64_t zeros = 0;
};
RowBytes RowBytesOf(const Weight& weight, ElementType type);

// Gives `data` the type and the sizes that `weight` calls for. Its content is then unspecified.
void ResizeWeightData(const Weight& weight, ElementType type, WeightData& data);

// Returns whether any of these E4M3 codes is NaN. Their number is a multiple of eight.
bool HasNanCode(std::span<const std::byte> codes);

// These return the value of a code. An E4M3 code must not be one of the two NaNs.
float FloatFromE4m3(uint8_t code);
float FloatFromE2m1(uint8_t code);

// Returns whether `numbers`, which are of `type`, hold no NaN and no infinity.
bool AreFinite(ElementType type, std::span<const std::byte> numbers);

// Writes the values of one row to `out`, which has one element for each column, in the order of the
// inputs. `row` counts over all experts.
void DecodeRow(const Weight& weight, const WeightData& data, int64_t row, std::span<float> out);

}  // namespace rekindle
