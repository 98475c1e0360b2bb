#include "engine/cpu/cpu_weight.h"

#include <algorithm>
#include <cstdint>

#include "engine/cpu/layout.h"
#include "engine/tensor_elements.h"

namespace rekindle::cpu {
namespace {

// This limit keeps every count of rows or columns within an int, even when it is padded.
constexpr int kMaxWeightExtent = 1 << 26;

// Returns the index of a column's first element. Its other elements follow at intervals of
// `panel_columns`. `column` counts over all experts.
int64_t ColumnStart(const FloatMatrix& matrix, int64_t column) {
  const int64_t lanes = matrix.panel_columns / 2;
  const int64_t within = column % matrix.panel_columns;
  const int64_t slot =
      matrix.type == ElementType::kBf16 ? within % lanes * 2 + within / lanes : within;
  return (column - within) * matrix.depth + slot;
}

template <typename Bits>
void WriteColumn(const std::byte* from, int64_t column, FloatMatrix& matrix) {
  const int64_t depth = matrix.depth;
  const int64_t stride = matrix.panel_columns;
  Bits* to = reinterpret_cast<Bits*>(matrix.data.get()) + ColumnStart(matrix, column);
  for (int64_t k = 0; k < depth; ++k) to[k * stride] = ReadUnaligned<Bits>(from, k);
}

// Returns the column that holds a row of one expert's matrix.
int ColumnOfWeightRow(const Weight& weight, int row) {
  if (weight.role != WeightRole::kGateUp) return row;
  const int half = weight.rows / 2;
  const int output = row % half;
  return output + (output / kChunkColumns + row / half) * kChunkColumns;
}

StatusOr<std::unique_ptr<FloatMatrix>> PackFloats(const Weight& weight, const WeightData& data,
                                                  int panel_columns, Arena& arena) {
  auto matrix = std::make_unique<FloatMatrix>();
  matrix->type = data.type;
  matrix->gated = weight.role == WeightRole::kGateUp;
  // Rounding up the total also rounds up each half of a gated matrix to whole chunks.
  static_assert(kColumnMultiple == 2 * kChunkColumns);
  matrix->columns = RoundUp(weight.rows, kColumnMultiple);
  matrix->depth = weight.columns;
  matrix->panel_columns = panel_columns;
  const int64_t row_bytes = ElementBytes(data.type) * weight.columns;
  ASSIGN_OR_RETURN(matrix->data, arena.Allocate(row_bytes * matrix->columns * weight.matrices()));

  const auto write = data.type == ElementType::kF32 ? WriteColumn<uint32_t> : WriteColumn<uint16_t>;
  const std::byte* from = data.values.data();
  for (int64_t expert = 0; expert < weight.matrices(); ++expert) {
    for (int row = 0; row < weight.rows; ++row, from += row_bytes) {
      write(from, expert * matrix->columns + ColumnOfWeightRow(weight, row), *matrix);
    }
  }
  return matrix;
}

}  // namespace

void FloatMatrix::ReadColumn(int column, float* out) const {
  const int64_t start = ColumnStart(*this, column);
  for (int64_t k = 0; k < depth; ++k) {
    out[k] = ReadFloat(type, data.get(), start + k * panel_columns);
  }
}

StatusOr<std::unique_ptr<CpuWeight>> PackWeight(const Weight& weight, const WeightData& data,
                                                int panel_columns, Arena& arena) {
  if (std::min(weight.rows, weight.columns) < 1 ||
      std::max(weight.rows, weight.columns) > kMaxWeightExtent) {
    return InvalidArgument("a tensor of {} x {} is empty or too large", weight.rows,
                           weight.columns);
  }
  if (weight.role == WeightRole::kGateUp && weight.rows % 2 != 0) {
    return InvalidArgument("gate and up cannot have {} rows between them", weight.rows);
  }
  auto packed = std::make_unique<CpuWeight>();
  if (weight.role == WeightRole::kVector) {
    const int64_t stride = RoundUp(weight.columns, kColumnMultiple);
    packed->vector.resize(stride * weight.matrices());
    for (int64_t expert = 0; expert < weight.matrices(); ++expert) {
      for (int i = 0; i < weight.columns; ++i) {
        packed->vector[expert * stride + i] =
            ReadFloat(data.type, data.values.data(), expert * weight.columns + i);
      }
    }
  } else if (weight.encoding.format == WeightFormat::kFloat) {
    ASSIGN_OR_RETURN(packed->floats, PackFloats(weight, data, panel_columns, arena));
  } else {
    ASSIGN_OR_RETURN(packed->quantized, PackQuantized(weight, data, arena));
  }
  return packed;
}

}  // namespace rekindle::cpu
