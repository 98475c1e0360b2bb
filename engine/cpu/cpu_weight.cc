#include "engine/cpu/cpu_weight.h"

#include <algorithm>
#include <cstdint>

#include "engine/bf16.h"
#include "engine/cpu/layout.h"
#include "engine/cpu/trimmed_bf16.h"
#include "engine/tensor_elements.h"

namespace rekindle::cpu {
namespace {

// This limit keeps every count of rows or columns within an int, even when it is padded.
constexpr int kMaxWeightExtent = 1 << 26;
// A matrix is trimmed if at most one of this many groups stays plain, which saves at least an
// eighth.
constexpr int kGroupsForEachPlain = 8;

// Returns a column's place within each step of its panel.
int SlotOfColumn(const FloatMatrix& matrix, int column) {
  const int lanes = matrix.panel_columns / 2;
  const int within = column % matrix.panel_columns;
  return matrix.type == ElementType::kBf16 ? within % lanes * 2 + within / lanes : within;
}

// Returns the checkpoint's row for a column, or null if the column is padding. `column` counts over
// all experts.
const std::byte* StoredRow(const Weight& weight, const WeightData& data, int64_t column) {
  const int columns = RoundUp(weight.rows, kColumnMultiple);
  const int row = RowOfColumn(weight, static_cast<int>(column % columns));
  if (row < 0) return nullptr;
  return &data.values[(column / columns * weight.rows + row) * weight.columns *
                      ElementBytes(data.type)];
}

// Writes the panel that begins with column `first` to `to`, which holds zeros where it has padding.
template <typename Bits>
void WritePanel(const Weight& weight, const WeightData& data, const FloatMatrix& matrix,
                int64_t first, std::byte* to) {
  const int64_t depth = matrix.depth;
  const int64_t stride = matrix.panel_columns;
  for (int column = 0; column < stride; ++column) {
    const std::byte* from = StoredRow(weight, data, first + column);
    if (from == nullptr) continue;
    Bits* slots = reinterpret_cast<Bits*>(to) + SlotOfColumn(matrix, column);
    for (int64_t k = 0; k < depth; ++k) slots[k * stride] = ReadUnaligned<Bits>(from, k);
  }
}

int64_t CountPlainGroups(const Weight& weight, const WeightData& data, const Bf16Trimmer& trimmer) {
  int64_t count = 0;
  std::vector<uint8_t> is_plain;
  for (int64_t first = 0; first < weight.total_rows(); first += kColumnMultiple) {
    is_plain.assign(weight.columns / kGroupSteps, 0);
    for (int64_t column = first; column < first + kColumnMultiple; ++column) {
      const std::byte* from = StoredRow(weight, data, column);
      for (uint8_t& plain : is_plain) {
        if (!trimmer.Fits(from)) plain = 1;
        from += kGroupSteps * sizeof(uint16_t);
      }
    }
    count += std::ranges::count(is_plain, 1);
  }
  return count;
}

// Leaves `matrix` as it is if trimming would save too little. Padding cannot be trimmed, because
// zero does not fit.
Status PackTrimmed(const Weight& weight, const WeightData& data, Arena& arena,
                   FloatMatrix& matrix) {
  if (weight.rows % kColumnMultiple != 0 || weight.columns % kChunkColumns != 0) return OkStatus();
  const Bf16Trimmer trimmer(data.values);
  const int64_t groups = std::ssize(data.values) / kPlainGroupBytes;
  const int64_t plain_groups = CountPlainGroups(weight, data, trimmer);
  if (plain_groups > groups / kGroupsForEachPlain) return OkStatus();
  matrix.trimmed_base = trimmer.base();
  matrix.size_bytes = groups * kTrimmedGroupBytes + plain_groups * kPlainGroupBytes;
  ASSIGN_OR_RETURN(matrix.data, arena.Allocate(matrix.size_bytes));
  std::byte* to = matrix.data.get();
  std::byte* spill = to + groups * kTrimmedGroupBytes;
  std::vector<std::byte> panel(matrix.depth * kPlainStepBytes);
  for (int64_t first = 0; first < weight.total_rows(); first += kColumnMultiple) {
    WritePanel<uint16_t>(weight, data, matrix, first, panel.data());
    for (size_t at = 0; at < panel.size(); at += kPlainGroupBytes, to += kTrimmedGroupBytes) {
      trimmer.Write(&panel[at], to, spill);
    }
  }
  return OkStatus();
}

StatusOr<std::unique_ptr<FloatMatrix>> PackFloats(const Weight& weight, const WeightData& data,
                                                  FloatLayout layout, Arena& arena) {
  auto matrix = std::make_unique<FloatMatrix>();
  matrix->type = data.type;
  matrix->gated = weight.role == WeightRole::kGateUp;
  // Rounding up the total also rounds up each half of a gated matrix to whole chunks.
  static_assert(kColumnMultiple == 2 * kChunkColumns);
  matrix->columns = RoundUp(weight.rows, kColumnMultiple);
  matrix->depth = weight.columns;
  matrix->panel_columns = layout.panel_columns;
  if (layout.trims_bf16 && data.type == ElementType::kBf16) {
    RETURN_IF_ERROR(PackTrimmed(weight, data, arena, *matrix));
    if (matrix->trimmed_base) return matrix;
  }
  const int64_t row_bytes = ElementBytes(data.type) * weight.columns;
  const int64_t columns = int64_t{matrix->columns} * weight.matrices();
  matrix->size_bytes = row_bytes * columns;
  ASSIGN_OR_RETURN(matrix->data, arena.Allocate(matrix->size_bytes));
  const auto write = data.type == ElementType::kF32 ? WritePanel<uint32_t> : WritePanel<uint16_t>;
  for (int64_t first = 0; first < columns; first += layout.panel_columns) {
    write(weight, data, *matrix, first, matrix->data.get() + first * row_bytes);
  }
  return matrix;
}

}  // namespace

void FloatMatrix::ReadColumn(int column, float* out) const {
  const int slot = SlotOfColumn(*this, column);
  const int64_t first_step = int64_t{column} / panel_columns * depth;
  for (int k = 0; k < depth; ++k) {
    const int64_t step = first_step + k;
    if (trimmed_base) {
      const std::byte* group = data.get() + step / kGroupSteps * kTrimmedGroupBytes;
      out[k] = FloatFromBf16(ReadTrimmed(group, k % kGroupSteps, slot, *trimmed_base));
    } else {
      out[k] = ReadFloat(type, data.get(), step * panel_columns + slot);
    }
  }
}

StatusOr<std::unique_ptr<CpuWeight>> PackWeight(const Weight& weight, const WeightData& data,
                                                FloatLayout layout, Arena& arena) {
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
    ASSIGN_OR_RETURN(packed->floats, PackFloats(weight, data, layout, arena));
  } else {
    ASSIGN_OR_RETURN(packed->quantized, PackQuantized(weight, data, arena));
  }
  return packed;
}

}  // namespace rekindle::cpu
