#include "engine/cpu/packed_weights.h"

#include <algorithm>
#include <bit>
#include <cstdint>
#include <cstring>

#include "engine/cpu/layout.h"
#include "engine/tensor_elements.h"

namespace rekindle::cpu {
namespace {

// This limit keeps every count of rows or columns within an int, even when stacked and padded.
constexpr int64_t kMaxExtent = int64_t{1} << 24;

// Returns the index of a column's first element. Its other elements follow at intervals of
// `panel_columns`.
int64_t ColumnStart(const PackedMatrix& matrix, int64_t column) {
  const int64_t lanes = matrix.panel_columns / 2;
  const int64_t within = column % matrix.panel_columns;
  const int64_t slot =
      matrix.type == ElementType::kBf16 ? within % lanes * 2 + within / lanes : within;
  return (column - within) * matrix.depth + slot;
}

void WriteColumn(const TensorView& part, int64_t row, int64_t column, PackedMatrix& matrix) {
  const int64_t depth = matrix.depth;
  const int64_t stride = matrix.panel_columns;
  const std::byte* from = part.data + row * depth * ElementBytes(part.type);
  if (matrix.type == ElementType::kF32) {
    float* to = reinterpret_cast<float*>(matrix.data.get()) + ColumnStart(matrix, column);
    for (int64_t k = 0; k < depth; ++k) to[k * stride] = ReadFloat(part.type, from, k);
  } else {
    uint16_t* to = reinterpret_cast<uint16_t*>(matrix.data.get()) + ColumnStart(matrix, column);
    for (int64_t k = 0; k < depth; ++k) to[k * stride] = ReadUnaligned<uint16_t>(from, k);
  }
}

Status CheckParts(WeightsKind kind, std::span<const TensorView> parts) {
  if (parts.empty()) return InvalidArgument("weights need at least one tensor");
  for (const TensorView& part : parts) {
    if (std::min(part.rows, part.columns) < 1 || std::max(part.rows, part.columns) > kMaxExtent) {
      return InvalidArgument("a tensor of {} x {} is empty or too large", part.rows, part.columns);
    }
    if (kind != WeightsKind::kVector && part.columns != parts[0].columns) {
      return InvalidArgument("cannot stack tensors of {} and {} columns", parts[0].columns,
                             part.columns);
    }
  }
  if (kind == WeightsKind::kGateUp && (parts.size() != 2 || parts[0].rows != parts[1].rows)) {
    return InvalidArgument("gate and up must be two tensors of one shape");
  }
  return OkStatus();
}

std::unique_ptr<Weights> PackVector(std::span<const TensorView> parts) {
  auto vector = std::make_unique<PackedVector>();
  for (const TensorView& part : parts) {
    for (int64_t i = 0; i < part.rows * part.columns; ++i) {
      vector->values.push_back(ReadFloat(part.type, part.data, i));
    }
  }
  vector->values.resize(RoundUp<size_t>(vector->values.size(), kColumnMultiple));
  return vector;
}

}  // namespace

void PackedMatrix::ReadColumn(int column, float* out) const {
  const int64_t start = ColumnStart(*this, column);
  for (int64_t k = 0; k < depth; ++k) {
    out[k] = ReadFloat(type, data.get(), start + k * panel_columns);
  }
}

StatusOr<std::unique_ptr<Weights>> PackWeights(WeightsKind kind, std::span<const TensorView> parts,
                                               int panel_columns, Arena& arena) {
  RETURN_IF_ERROR(CheckParts(kind, parts));
  if (kind == WeightsKind::kVector) return PackVector(parts);

  const bool gate_up = kind == WeightsKind::kGateUp;
  auto matrix = std::make_unique<PackedMatrix>();
  matrix->type = parts[0].type;
  int64_t columns = 0;
  for (const TensorView& part : parts) {
    if (part.type != matrix->type) matrix->type = ElementType::kF32;
    columns += gate_up ? RoundUp<int64_t>(part.rows, kChunkColumns) : part.rows;
  }
  matrix->columns = RoundUp(static_cast<int>(columns), kColumnMultiple);
  matrix->depth = static_cast<int>(parts[0].columns);
  matrix->panel_columns = panel_columns;
  ASSIGN_OR_RETURN(matrix->data,
                   arena.Allocate(ElementBytes(matrix->type) * matrix->columns * matrix->depth));

  int64_t first = 0;
  for (const TensorView& part : parts) {
    for (int64_t row = 0; row < part.rows; ++row) {
      const int64_t skipped = gate_up ? row / kChunkColumns * kChunkColumns : 0;
      WriteColumn(part, row, first + row + skipped, *matrix);
    }
    first += gate_up ? kChunkColumns : part.rows;
  }
  return matrix;
}

}  // namespace rekindle::cpu
