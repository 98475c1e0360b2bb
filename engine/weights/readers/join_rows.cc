#include "engine/weights/readers/join_rows.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <numeric>

#include "engine/tensor_elements.h"
#include "engine/weights/weight_values.h"

namespace rekindle {
namespace {

bool IsInteger(WeightFormat format) {
  return format == WeightFormat::kInt4 || format == WeightFormat::kInt8;
}

// Turns 4-bit codes into signed bytes, which need no zero points.
void WidenCodes(const Weight& part, const WeightData& part_data, int64_t part_row, std::byte* out) {
  const std::byte* codes = &part_data.values[part_row * part.columns / 2];
  for (int column = 0; column < part.columns; ++column) {
    const int code = std::to_integer<int>(codes[column / 2]) >> (column % 2 * 4) & 15;
    const int64_t group = part_row * part.groups() + column / part.encoding.group_columns;
    out[column] = static_cast<std::byte>(
        code - (part.encoding.has_zeros ? part_data.zeros[group] : kInt4Midpoint));
  }
}

}  // namespace

Encoding JoinEncodings(const Weight& weight, std::span<const Encoding> parts) {
  // A router is small, and a rounding in its product could change the choice of experts.
  if (weight.role == WeightRole::kRouter) return {};
  Encoding joined = parts.front();
  const size_t parts_per_expert = parts.size() / weight.matrices();
  for (size_t index = 0; index < parts.size(); ++index) {
    const Encoding& part = parts[index];
    const Encoding& first_of_expert = parts[index - index % parts_per_expert];
    if (part != first_of_expert && (part.reorders_inputs || first_of_expert.reorders_inputs)) {
      return {};
    }
    joined.reorders_inputs |= part.reorders_inputs;
    if (part.format != joined.format) {
      if (!IsInteger(part.format) || !IsInteger(joined.format)) return {};
      joined.format = WeightFormat::kInt8;
    }
    joined.group_columns = std::gcd(joined.group_columns, part.group_columns);
    joined.has_zeros = (joined.has_zeros || part.has_zeros) && joined.format == WeightFormat::kInt4;
  }
  const bool can_reorder = IsInteger(joined.format) && weight.role != WeightRole::kEmbedding;
  return joined.reorders_inputs && !can_reorder ? Encoding{} : joined;
}

void CopyPackedRow(const Weight& part, const WeightData& part_data, int64_t part_row,
                   const Weight& whole, WeightData& data, int64_t row) {
  const RowBytes size = RowBytesOf(whole, data.type);
  const auto copy = [&](const auto& from, auto& to, int64_t row_bytes) {
    std::copy_n(from.begin() + part_row * row_bytes, row_bytes, to.begin() + row * row_bytes);
  };
  if (part.encoding == whole.encoding && part_data.type == data.type) {
    copy(part_data.values, data.values, size.values);
    copy(part_data.scales, data.scales, size.scales);
    copy(part_data.zeros, data.zeros, size.zeros);
    return;
  }
  if (part.encoding.format == whole.encoding.format) {
    copy(part_data.values, data.values, size.values);
  } else {
    WidenCodes(part, part_data, part_row, &data.values[row * size.values]);
  }
  for (int group = 0; group < whole.groups(); ++group) {
    const int64_t to = row * whole.groups() + group;
    const int64_t from = part_row * part.groups() +
                         group * whole.encoding.group_columns / part.encoding.group_columns;
    WriteFloat(data.type, data.scales.data(), to,
               ReadFloat(part_data.type, part_data.scales.data(), from));
    if (whole.encoding.has_zeros) {
      data.zeros[to] = part.encoding.has_zeros ? part_data.zeros[from] : kInt4Midpoint;
    }
  }
}

}  // namespace rekindle
