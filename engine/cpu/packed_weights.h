// Weights as the CPU's kernels read them. Every value of a checkpoint is kept exactly.
#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <vector>

#include "core/base/status.h"
#include "engine/backend.h"
#include "engine/cpu/pages.h"

namespace rekindle::cpu {

struct PackedVector final : Weights {
  std::vector<float> values;  // Padded with zeros to kColumnMultiple.
};

// The right operand of a product: [columns / panel_columns][depth][panel_columns], where a column
// is one output (a row of the checkpoint's tensor) and a panel is two SIMD vectors wide.
//
// In BF16, a panel's two vectors are interleaved, so that one load, a shift and a mask widen both.
// Gate and up alternate every kChunkColumns columns, so that one task has both halves of a result.
struct PackedMatrix final : Weights {
  ElementType type = ElementType::kBf16;  // That of the parts; F32 if they differ.
  int columns = 0;                        // Padded with zeros to kColumnMultiple.
  int depth = 0;
  int panel_columns = 0;
  std::shared_ptr<std::byte> data;

  // Writes `depth` floats.
  void ReadColumn(int column, float* out) const;
};

// A PackedVector or a PackedMatrix, as `use` says.
StatusOr<std::unique_ptr<Weights>> PackWeights(WeightsKind use, std::span<const TensorView> parts,
                                               int panel_columns, Arena& arena);

}  // namespace rekindle::cpu
