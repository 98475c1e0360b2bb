#include "engine/cuda/module/product_layout.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <vector>

#include "engine/bf16.h"
#include "engine/tensor_elements.h"

namespace rekindle::cuda {
namespace {

// One strip's rows, each as a number among all experts' rows. A padding row has -1.
using StripRows = std::array<int64_t, kStripRows>;
using RowCodes = std::array<const uint8_t*, kStripRows>;

// For each register of an operand, the bits that a byte of two 4-bit codes adds to a word.
using NibbleTable = std::array<std::array<uint32_t, 256>, 4>;

constexpr NibbleTable MakeNibbleTable(WeightFormat format) {
  NibbleTable table = {};
  for (int index = 0; index < 4; ++index) {
    for (uint32_t byte = 0; byte < 256; ++byte) {
      table[index][byte] =
          NibbleBits(format, index, byte & 15) | NibbleBits(format, index, byte >> 4) << 16;
    }
  }
  return table;
}

StripRows RowsOfStrip(const TiledMatrix& matrix, int64_t strip) {
  StripRows rows;
  for (int i = 0; i < kStripRows; ++i) {
    const int row = static_cast<int>(strip % matrix.strips) * kStripRows + i;
    const int stored = matrix.is_gated ? row / 2 + row % 2 * (matrix.rows / 2) : row;
    rows[i] = row < matrix.rows ? strip / matrix.strips * matrix.rows + stored : -1;
  }
  return rows;
}

// Writes one step, given where each row's codes start.
template <WeightFormat kFormat>
void WriteStep(const RowCodes& rows, int step, std::byte* to) {
  constexpr int kRowBytes = StepBytes(kFormat) / kStripRows;
  uint32_t words[kRowBytes / 16][32][4];
  for (int quad = 0; quad < 8; ++quad) {
    for (int operand = 0; operand < 4; ++operand) {
      const int start = step * kRowBytes + operand % 2 * (kRowBytes / 2);
      const uint8_t* upper = rows[4 * quad + operand / 2 * 2] + start;
      const uint8_t* lower = rows[4 * quad + operand / 2 * 2 + 1] + start;
      for (int t = 0; t < 4; ++t) {
        const int lane = 4 * quad + t;
        if constexpr (kRowBytes == 16) {
          static constexpr NibbleTable kTable = MakeNibbleTable(kFormat);
          words[0][lane][operand] = kTable[0][upper[t]] | kTable[1][lower[t]] |
                                    kTable[2][upper[t + 4]] | kTable[3][lower[t + 4]];
        } else if constexpr (kRowBytes == 32) {
          const auto word = [](const uint8_t* at) {
            return at[8] | at[0] << 8 | at[9] << 16 | uint32_t{at[1]} << 24;
          };
          words[operand / 2][lane][operand % 2 * 2] = word(upper + int64_t{2} * t);
          words[operand / 2][lane][operand % 2 * 2 + 1] = word(lower + int64_t{2} * t);
        } else {
          for (int i = 0; i < 4; ++i) {
            const int column = 2 * t + i / 2 * 8;
            std::memcpy(&words[operand][lane][i],
                        (i % 2 == 0 ? upper : lower) + column * sizeof(Bf16), sizeof(uint32_t));
          }
        }
      }
    }
  }
  std::memcpy(to, words, sizeof(words));
}

template <WeightFormat kFormat>
void WriteCodes(const WeightData& data, const TiledMatrix& matrix, const StripRows& rows,
                std::byte* to) {
  const int steps = CeilDiv(matrix.columns, kStepColumns);
  const int64_t row_bytes = int64_t{steps} * (StepBytes(kFormat) / kStripRows);
  // This has a row of zeros for the padding, and then any rows that are converted to BF16.
  std::vector<Bf16> own((kFormat == WeightFormat::kFloat ? 1 + kStripRows : 1) * row_bytes / 2);
  RowCodes codes;
  for (int i = 0; i < kStripRows; ++i) {
    const void* row = own.data();
    if (rows[i] >= 0 && kFormat == WeightFormat::kFloat) {
      const std::span converted = std::span(own).subspan((1 + i) * row_bytes / 2, matrix.columns);
      ConvertToBf16(data, rows[i] * matrix.columns, converted);
      row = converted.data();
    } else if (rows[i] >= 0) {
      row = data.values.data() + rows[i] * row_bytes;
    }
    codes[i] = static_cast<const uint8_t*>(row);
  }
  for (int step = 0; step < steps; ++step) {
    WriteStep<kFormat>(codes, step,
                       to + matrix.BlockOffset(step / BlockSteps(kFormat)) +
                           StepOffset(kFormat, matrix.block_bytes, step % BlockSteps(kFormat)));
  }
}

// Writes the record of the weight's group `group`.
void WriteGroup(const Weight& weight, const WeightData& data, const TiledMatrix& matrix,
                const StripRows& rows, int group, std::byte* record) {
  const int groups = weight.groups();
  // The largest scale becomes 2^127, whose exponent field is 254.
  const int raise = matrix.format == WeightFormat::kMxfp4 ? 126 - std::ilogb(matrix.factor) : 0;
  for (int i = 0; i < kStripRows; ++i) {
    if (rows[i] < 0) continue;
    const int64_t index = rows[i] * groups + group;
    if (matrix.format == WeightFormat::kMxfp4) {
      record[i] = static_cast<std::byte>(static_cast<int>(data.scales[index]) + raise);
      continue;
    }
    const float scale = ReadFloat(data.type, data.scales.data(), index);
    if (matrix.format == WeightFormat::kFp8) {
      const float stored = scale / matrix.factor * kFp8Shortfall;
      std::memcpy(record + i * sizeof(stored), &stored, sizeof(stored));
    } else {
      const Bf16 stored = Bf16FromFloat(scale);
      std::memcpy(record + i * sizeof(stored), &stored, sizeof(stored));
      if (matrix.has_zeros) record[kStripRows * sizeof(stored) + i] = std::byte{data.zeros[index]};
    }
  }
}

}  // namespace

TiledMatrix TiledLayout(const Weight& weight) {
  const auto [format, group_columns, has_zeros, reorders_inputs] = weight.encoding;
  TiledMatrix matrix = {.format = format,
                        .is_gated = weight.role == WeightRole::kGateUp,
                        .has_zeros = has_zeros,
                        .rows = weight.rows,
                        .columns = weight.columns,
                        .strips = CeilDiv(weight.rows, kStripRows),
                        .blocks = CeilDiv(weight.columns, BlockSteps(format) * kStepColumns)};
  const bool spans_blocks = group_columns >= weight.columns || group_columns % 128 == 0;
  matrix.group_shift = spans_blocks ? 2 : group_columns % 64 == 0 ? 1 : 0;
  matrix.group_bytes = kStripRows * (ScaleBytes(format) + (has_zeros ? 1 : 0));
  matrix.block_bytes =
      BlockSteps(format) * StepBytes(format) + (4 >> matrix.group_shift) * matrix.group_bytes;
  matrix.strip_bytes = matrix.blocks * matrix.block_bytes;
  if (matrix.blocks > 1) {
    const int absent_steps =
        matrix.blocks * BlockSteps(format) - 2 * CeilDiv(weight.columns, 2 * kStepColumns);
    matrix.strip_bytes -= absent_steps * StepBytes(format);
  }
  return matrix;
}

float TiledFactor(const Weight& weight, const WeightData& data) {
  if (weight.encoding.format == WeightFormat::kMxfp4) {
    return std::ldexp(1.0F, static_cast<int>(std::ranges::max(data.scales)) - 128);
  }
  if (weight.encoding.format != WeightFormat::kFp8) return 1;
  float largest = 0;
  for (int64_t i = 0, count = weight.total_rows() * weight.groups(); i < count; ++i) {
    largest = std::max(largest, std::abs(ReadFloat(data.type, data.scales.data(), i)));
  }
  return largest > 0 ? largest : 1;
}

void WriteStrip(const Weight& weight, const WeightData& data, const TiledMatrix& matrix,
                int64_t strip, std::span<std::byte> to) {
  using enum WeightFormat;
  std::memset(to.data(), 0, to.size());
  const StripRows rows = RowsOfStrip(matrix, strip);
  // In the order of WeightFormat.
  constexpr std::array kWriters = {WriteCodes<kFloat>, WriteCodes<kFp8>, WriteCodes<kInt8>,
                                   WriteCodes<kInt4>, WriteCodes<kMxfp4>};
  kWriters[static_cast<size_t>(matrix.format)](data, matrix, rows, to.data());
  if (matrix.format == kFloat) return;
  for (int step = 0; step * kStepColumns < matrix.columns; step += 1 << matrix.group_shift) {
    WriteGroup(weight, data, matrix, rows, step * kStepColumns / weight.encoding.group_columns,
               &to[matrix.BlockOffset(step / 4) + GroupOffset(matrix.format, matrix, step % 4)]);
  }
}

void ConvertToBf16(const WeightData& data, int64_t first, std::span<Bf16> to) {
  if (data.type == ElementType::kBf16) {
    std::memcpy(to.data(), &data.values[first * sizeof(Bf16)], to.size_bytes());
    return;
  }
  for (Bf16& result : to) result = Bf16FromFloat(ReadFloat(data.type, data.values.data(), first++));
}

}  // namespace rekindle::cuda
