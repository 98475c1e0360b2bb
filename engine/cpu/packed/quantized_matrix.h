// A matrix of any format but kFloat, as the CPU's products read it. Every value is kept exactly,
// and the layout, which quantized_layout.h describes, is the same for every SIMD target.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <vector>

#include "core/base/status.h"
#include "engine/backend.h"
#include "engine/cpu/pages.h"
#include "engine/program/weight.h"
#include "engine/weight_data.h"

namespace rekindle::cpu {

// As in a product, a column is one output (a row of the checkpoint's tensor), and the depth is the
// number of inputs. Gate and up alternate every kChunkColumns columns.
struct QuantizedMatrix final : DeviceWeight {
  Encoding encoding;
  ElementType scale_type = ElementType::kBf16;  // As in WeightData.
  bool gated = false;  // The matrix is gate and up, so a product has half as many results.
  int columns = 0;     // Of one expert, padded with zeros to kColumnMultiple.
  int depth = 0;
  std::vector<int32_t> input_order;  // As in WeightData.
  int64_t size_bytes = 0;
  std::shared_ptr<std::byte> data;

  // Writes a column of a matrix without experts to `out`, as `depth` floats in the inputs' order.
  void ReadColumn(int column, float* out) const;
};

// The arguments must have passed CheckWeightData().
StatusOr<std::unique_ptr<QuantizedMatrix>> PackQuantized(const Weight& weight,
                                                         const WeightData& data, Arena& arena);

}  // namespace rekindle::cpu
