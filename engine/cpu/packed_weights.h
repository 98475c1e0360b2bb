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

// The right-hand operand of a product, laid out as [columns / panel_columns][depth][panel_columns].
// A column is one output (a row of the checkpoint's tensor), the depth is the number of inputs, and
// a panel is a group of columns two SIMD vectors wide.
//
// In BF16, a panel's two vectors are interleaved, so that one load, a shift and a mask widen both.
// Gate and up alternate every kChunkColumns columns, so that one task has both halves of a result.
struct PackedMatrix final : Weights {
  ElementType type = ElementType::kBf16;  // The parts' type, or F32 if their types differ.
  int columns = 0;                        // Padded with zeros to kColumnMultiple.
  int depth = 0;
  int panel_columns = 0;
  std::shared_ptr<std::byte> data;

  // Writes the column to `out`, as `depth` floats.
  void ReadColumn(int column, float* out) const;
};

// Returns a PackedVector or a PackedMatrix, as `kind` says.
StatusOr<std::unique_ptr<Weights>> PackWeights(WeightsKind kind, std::span<const TensorView> parts,
                                               int panel_columns, Arena& arena);

}  // namespace rekindle::cpu
