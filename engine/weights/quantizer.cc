#include "engine/weights/quantizer.h"

#include <algorithm>
#include <atomic>
#include <cmath>
#include <span>
#include <thread>
#include <vector>

#include "core/base/machine.h"
#include "engine/tensor_elements.h"
#include "engine/weights/packing/scale_search.h"
#include "engine/weights/weight_values.h"

namespace rekindle {
namespace {

constexpr int kInt4GroupColumns = 32;
constexpr int kByteGroupColumns = 128;
constexpr int64_t kElementsWorthAThread = 1 << 17;

// Packs kTileRows rows at a time, on one thread.
class TilePacker {
 public:
  TilePacker(const Weight& weight, const WeightData& floats, std::span<const float> factors,
             WeightData& packed)
      : weight_(weight),
        floats_(floats),
        factors_(factors),
        packed_(packed),
        values_(weight.encoding.group_columns),
        codes_(weight.encoding.group_columns) {
    // A column's factor follows the size of its input, even once that input is divided by it.
    for (const float factor : factors) importance_.push_back(factor * factor);
  }

  // Returns false if a value is not finite.
  bool Pack(int64_t first) {
    const auto rows = static_cast<int>(std::min<int64_t>(kTileRows, weight_.total_rows() - first));
    const Encoding& encoding = weight_.encoding;
    for (int group = 0; group < weight_.groups(); ++group) {
      const int begin = group * encoding.group_columns;
      const int size = std::min(encoding.group_columns, weight_.columns - begin);
      const std::span<TileColumn<float>> values = std::span(values_).first(size);
      if (floats_.type == ElementType::kBf16) Read<ElementType::kBf16>(first, rows, begin, values);
      if (floats_.type == ElementType::kF16) Read<ElementType::kF16>(first, rows, begin, values);
      if (floats_.type == ElementType::kF32) Read<ElementType::kF32>(first, rows, begin, values);
      const TileColumn<float> scales =
          PackGroup(encoding.format, values, std::span(importance_).subspan(begin, size),
                    std::span(codes_).first(size));
      for (int row = 0; row < rows; ++row) {
        if (!std::isfinite(scales[row])) return false;
        WriteFloat(packed_.type, packed_.scales.data(), (first + row) * weight_.groups() + group,
                   scales[row]);
        WriteCodes((first + row) * weight_.columns + begin, size, row);
      }
    }
    return true;
  }

 private:
  template <ElementType kType>
  void Read(int64_t first, int rows, int begin, std::span<TileColumn<float>> values) const {
    const std::byte* const data = floats_.values.data();
    const float* const factors = &factors_[begin];
    const auto size = static_cast<int>(values.size());
    for (int row = 0; row < kTileRows; ++row) {
      // The last tile is filled by repeating its last row.
      const int64_t start = (first + std::min(row, rows - 1)) * weight_.columns + begin;
#pragma GCC unroll 8
      for (int i = 0; i < size; ++i) {
        values[i][row] = ReadFloat(kType, data, start + i) * factors[i];
      }
    }
  }

  void WriteCodes(int64_t index, int count, int row) {
    const TileColumn<int32_t>* const codes = codes_.data();
    if (weight_.encoding.format == WeightFormat::kInt4) {
      std::byte* const out = &packed_.values[index / 2];
      for (int i = 0; i < count; i += 2) {
        out[i / 2] = static_cast<std::byte>(codes[i][row] | codes[i + 1][row] << 4);
      }
    } else {
      std::byte* const out = &packed_.values[index];
      for (int i = 0; i < count; ++i) out[i] = static_cast<std::byte>(codes[i][row]);
    }
  }

  const Weight& weight_;
  const WeightData& floats_;
  std::span<const float> factors_;  // [columns]
  WeightData& packed_;
  std::vector<float> importance_;          // [columns]
  std::vector<TileColumn<float>> values_;  // These two hold the present group.
  std::vector<TileColumn<int32_t>> codes_;
};

// Returns the error for the first value that is too large to pack, or is not a number.
Status UnpackableValue(const Weight& weight, const WeightData& floats,
                       std::span<const float> factors) {
  int64_t index = 0;
  for (int matrix = 0; matrix < weight.matrices(); ++matrix) {
    for (const WeightPart& part : weight.parts) {
      for (int64_t i = 0; i < int64_t{part.size} * weight.columns; ++i, ++index) {
        const float value = ReadFloat(floats.type, floats.values.data(), index);
        if (std::isfinite(value * factors[i % weight.columns])) continue;
        return InvalidArgument("{} holds {} in row {}{}, which cannot be quantised", part.name,
                               value, i / weight.columns,
                               weight.experts == 0 ? "" : fmt::format(" of expert {}", matrix));
      }
    }
  }
  return InvalidArgument("{} cannot be quantised", weight.name());
}

StatusOr<WeightData> PackMatrix(const Weight& weight, const WeightData& floats,
                                std::span<const float> factors) {
  const bool is_fp8 = weight.encoding.format == WeightFormat::kFp8;
  WeightData packed;
  ResizeWeightData(weight, is_fp8 ? ElementType::kF32 : ElementType::kBf16, packed);
  std::atomic<int64_t> next_row = 0;
  std::atomic<bool> finite = true;
  const auto pack_tiles = [&] {
    TilePacker packer(weight, floats, factors, packed);
    for (int64_t row = 0; (row = next_row.fetch_add(kTileRows)) < weight.total_rows() && finite;) {
      if (!packer.Pack(row)) finite = false;
    }
  };
  {
    const int64_t most_threads = 1 + weight.elements() / kElementsWorthAThread;
    std::vector<std::jthread> threads(std::min<int64_t>(UsableCores(), most_threads));
    for (std::jthread& thread : threads) thread = std::jthread(pack_tiles);
  }
  if (!finite) return UnpackableValue(weight, floats, factors);
  return packed;
}

// Multiplies each column, counted from minus `offset`, by its factor. The result is F32, because
// nothing would make up for rounding it to 16 bits.
WeightData ScaleFloats(const Weight& weight, const WeightData& floats,
                       std::span<const float> factors, float offset) {
  WeightData scaled;
  ResizeWeightData(weight, ElementType::kF32, scaled);
  for (int64_t i = 0; i < weight.elements(); ++i) {
    const float value = ReadFloat(floats.type, floats.values.data(), i) + offset;
    WriteFloat(scaled.type, scaled.values.data(), i, value * factors[i % weight.columns] - offset);
  }
  return scaled;
}

}  // namespace

Encoding EncodingOnLoad(const Weight& weight, QuantizeTo target) {
  if (weight.role == WeightRole::kVector || weight.role == WeightRole::kRouter ||
      weight.columns % kPackedColumnMultiple != 0) {
    return {};
  }
  if (weight.role == WeightRole::kEmbedding || weight.role == WeightRole::kLogits) {
    int group = kByteGroupColumns;
    while (weight.columns % group != 0) group /= 2;
    return {.format = WeightFormat::kInt8, .group_columns = group};
  }
  if (target == QuantizeTo::kInt4) {
    return {.format = WeightFormat::kInt4, .group_columns = kInt4GroupColumns};
  }
  return {.format = WeightFormat::kFp8,
          .group_columns = std::min(kByteGroupColumns, weight.columns)};
}

StatusOr<WeightData> Quantizer::Quantize(WeightId id, const Weight& weight,
                                         const WeightData& floats) {
  std::vector<float> factors = input_scales_.FactorsFor(id, weight, floats);
  if (weight.encoding.format == WeightFormat::kFloat) {
    return factors.empty() ? floats
                           : ScaleFloats(weight, floats, factors, input_scales_.OffsetOf(id));
  }
  factors.resize(weight.columns, 1);
  return PackMatrix(weight, floats, factors);
}

}  // namespace rekindle
