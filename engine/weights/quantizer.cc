#include "engine/weights/quantizer.h"

#include <algorithm>
#include <atomic>
#include <cmath>
#include <cstring>
#include <limits>
#include <numeric>
#include <span>
#include <thread>
#include <vector>

#include "core/base/machine.h"
#include "engine/bf16.h"
#include "engine/tensor_elements.h"
#include "engine/weights/scale_search.h"
#include "engine/weights/weight_values.h"

namespace rekindle {
namespace {

constexpr int kInt4GroupColumns = 32;
constexpr int kByteGroupColumns = 128;
// This many rows give the size of each column to within a tenth.
constexpr int kBandRows = 256;
// A column's importance differs from the usual one by at most this factor.
constexpr float kImportanceLimit = 16;

// Consecutive rows of one tensor and one expert. It is a thread's unit of work.
struct RowBand {
  int64_t first = 0;
  int rows = 0;
};

std::vector<RowBand> CutIntoBands(const Weight& weight) {
  std::vector<RowBand> bands;
  int64_t first = 0;
  for (int matrix = 0; matrix < weight.matrices(); ++matrix) {
    for (const WeightPart& part : weight.parts) {
      for (int left = part.size; left > 0;) {
        const int rows = left < 2 * kBandRows ? left : kBandRows;
        bands.push_back({first, rows});
        first += rows;
        left -= rows;
      }
    }
  }
  REKINDLE_CHECK(first == weight.total_rows());
  return bands;
}

// Packs bands on one thread.
class BandPacker {
 public:
  BandPacker(const Weight& weight, const WeightData& floats, WeightData& packed)
      : weight_(weight),
        floats_(floats),
        packed_(packed),
        importance_(weight.columns),
        values_(weight.columns),
        codes_(weight.encoding.group_columns) {}

  // Returns false if a value is not finite.
  bool Pack(const RowBand& band) {
    if (!WeighColumns(band)) return false;
    for (int row = 0; row < band.rows; row += kTileRows) {
      PackTile(band.first + row, std::min(kTileRows, band.rows - row));
    }
    return true;
  }

 private:
  template <ElementType kType>
  void ReadTileAs(int64_t first, int rows) {
    const std::byte* const data = floats_.values.data();
    const int64_t columns = weight_.columns;
    for (int64_t begin = 0; begin < columns; begin += kPackedColumnMultiple) {
      for (int row = 0; row < rows; ++row) {
#pragma GCC unroll 32
        for (int i = 0; i < kPackedColumnMultiple; ++i) {
          values_[begin + i][row] = ReadFloat(kType, data, (first + row) * columns + begin + i);
        }
      }
    }
  }

  void ReadTile(int64_t first, int rows) {
    if (rows < kTileRows) std::ranges::fill(values_, TileColumn<float>{});
    if (floats_.type == ElementType::kBf16) ReadTileAs<ElementType::kBf16>(first, rows);
    if (floats_.type == ElementType::kF16) ReadTileAs<ElementType::kF16>(first, rows);
    if (floats_.type == ElementType::kF32) ReadTileAs<ElementType::kF32>(first, rows);
  }

  // An error costs more in a column whose input is large. Training tends to leave small weights in
  // such a column, so a column's importance is the inverse square of its size beside the others.
  bool WeighColumns(const RowBand& band) {
    std::vector<TileColumn<float>> sizes(weight_.columns);
    for (int first = 0; first < band.rows; first += kTileRows) {
      ReadTile(band.first + first, std::min(kTileRows, band.rows - first));
      // Each row counts equally, however large it is. The factor keeps a finite row's sum finite.
      TileColumn<float> shares{};
      for (const TileColumn<float>& column : values_) {
        for (int row = 0; row < kTileRows; ++row) shares[row] += std::abs(column[row]) * 0x1p-32F;
      }
      for (float& share : shares) {
        if (!std::isfinite(share)) return false;
        share = share < std::numeric_limits<float>::min() ? 0 : 0x1p-32F / share;
      }
      for (int i = 0; i < weight_.columns; ++i) {
        const TileColumn<float> column = values_[i];
        for (int row = 0; row < kTileRows; ++row)
          sizes[i][row] += std::abs(column[row]) * shares[row];
      }
    }
    float total = 0;
    for (int i = 0; i < weight_.columns; ++i) {
      importance_[i] = std::accumulate(sizes[i].begin(), sizes[i].end(), 0.0F);
      total += importance_[i];
    }
    const float usual = total / static_cast<float>(weight_.columns);
    for (float& value : importance_) {
      const float ratio = value == 0 ? 1 : usual / value;
      value = std::clamp(ratio * ratio, 1 / kImportanceLimit, kImportanceLimit);
    }
    return true;
  }

  void PackTile(int64_t first, int rows) {
    ReadTile(first, rows);
    const Encoding& encoding = weight_.encoding;
    for (int group = 0; group < weight_.groups(); ++group) {
      const int begin = group * encoding.group_columns;
      const int size = std::min(encoding.group_columns, weight_.columns - begin);
      const TileColumn<float> scales =
          PackGroup(encoding.format, std::span(values_).subspan(begin, size),
                    std::span(importance_).subspan(begin, size), std::span(codes_).first(size));
      for (int row = 0; row < rows; ++row) {
        WriteScale((first + row) * weight_.groups() + group, scales[row]);
        WriteCodes((first + row) * weight_.columns + begin, size, row);
      }
    }
  }

  void WriteScale(int64_t index, float scale) {
    const uint16_t bits = Bf16FromFloat(scale);
    if (packed_.type == ElementType::kF32) {
      std::memcpy(&packed_.scales[index * sizeof(scale)], &scale, sizeof(scale));
    } else {
      std::memcpy(&packed_.scales[index * sizeof(bits)], &bits, sizeof(bits));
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
  WeightData& packed_;
  std::vector<float> importance_;           // [columns]
  std::vector<TileColumn<float>> values_;   // [columns] of the present tile.
  std::vector<TileColumn<int32_t>> codes_;  // Those of the present group.
};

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

StatusOr<WeightData> Quantize(const Weight& weight, const WeightData& floats) {
  const bool is_fp8 = weight.encoding.format == WeightFormat::kFp8;
  WeightData packed;
  ResizeWeightData(weight, is_fp8 ? ElementType::kF32 : ElementType::kBf16, packed);
  const std::vector<RowBand> bands = CutIntoBands(weight);
  std::atomic<size_t> next = 0;
  std::atomic<bool> finite = true;
  const auto pack_bands = [&] {
    BandPacker packer(weight, floats, packed);
    for (size_t band = next++; band < bands.size() && finite; band = next++) {
      if (!packer.Pack(bands[band])) finite = false;
    }
  };
  {
    std::vector<std::jthread> threads(std::min<size_t>(UsableCores(), bands.size()));
    for (std::jthread& thread : threads) thread = std::jthread(pack_bands);
  }
  if (!finite) return InvalidArgument("{} holds a value that is not finite", weight.name());
  return packed;
}

}  // namespace rekindle
