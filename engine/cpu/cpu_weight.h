// Weights as the CPU's kernels read them. Every value of a checkpoint is kept exactly.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "core/base/status.h"
#include "engine/backend.h"
#include "engine/cpu/packed/quantized_matrix.h"
#include "engine/cpu/pages.h"

namespace rekindle::cpu {

// The right-hand operand of a product, laid out as
// [expert][columns / panel_columns][depth][panel_columns]. A column is one output (a row of the
// checkpoint's tensor), the depth is the number of inputs, and a panel is a group of columns two
// SIMD vectors wide.
//
// In BF16, a panel's two vectors are interleaved, so that one load, a shift and a mask widen both.
// Gate and up alternate every kChunkColumns columns, so that one task has both halves of a result.
struct FloatMatrix {
  ElementType type = ElementType::kBf16;
  bool gated = false;  // The matrix is gate and up, so a product has half as many results.
  int columns = 0;     // Of one expert, padded with zeros to kColumnMultiple.
  int depth = 0;
  int panel_columns = 0;
  // If set, the panels are made of the groups of trimmed_bf16.h, and this is Bf16Trimmer::base().
  std::optional<uint16_t> trimmed_base;
  int64_t size_bytes = 0;
  std::shared_ptr<std::byte> data;

  // Writes a column of a matrix without experts to `out`, as `depth` floats.
  void ReadColumn(int column, float* out) const;
};

// Exactly one of the three forms is present.
struct CpuWeight final : DeviceWeight {
  std::vector<float> vector;  // Each expert's part is padded with zeros to kColumnMultiple.
  std::unique_ptr<FloatMatrix> floats;
  std::unique_ptr<QuantizedMatrix> quantized;

  // These describe a matrix of either form.
  bool gated() const { return floats ? floats->gated : quantized->gated; }
  bool reorders_inputs() const { return quantized && quantized->encoding.reorders_inputs; }
  int columns() const { return floats ? floats->columns : quantized->columns; }
  int depth() const { return floats ? floats->depth : quantized->depth; }
  void ReadColumn(int column, float* out) const {
    floats ? floats->ReadColumn(column, out) : quantized->ReadColumn(column, out);
  }
};

// How a SIMD target wants its FloatMatrices.
struct FloatLayout {
  int panel_columns = 0;
  // If set, a BF16 matrix is trimmed where that saves enough. Panels must have kColumnMultiple
  // columns.
  bool trims_bf16 = false;
};

// The first two arguments must have passed CheckWeightData().
StatusOr<std::unique_ptr<CpuWeight>> PackWeight(const Weight& weight, const WeightData& data,
                                                FloatLayout layout, Arena& arena);

}  // namespace rekindle::cpu
