#include "engine/cpu/packed/quantized_matrix.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstring>

#include "engine/cpu/packed/quantized_layout.h"
#include "engine/tensor_elements.h"

namespace rekindle::cpu {
namespace {

// Exchanges the bits that `mask` selects with those `distance` places above them.
constexpr uint32_t SwapBits(uint32_t word, uint32_t mask, int distance) {
  const uint32_t changed = (word ^ (word >> distance)) & mask;
  return word ^ changed ^ (changed << distance);
}

constexpr uint32_t SwapMiddleBytes(uint32_t word) { return SwapBits(word, 0x0000ff00, 8); }

// Moves 4-bit code j of a word to the low half of byte j, and code 4 + j to its high half.
constexpr uint32_t InterleaveNibbles(uint32_t word) {
  return SwapBits(SwapMiddleBytes(word), 0x00f000f0, 4);
}

constexpr int kFp8TopExponent = 15;
using Fp8Recoding = std::array<uint8_t, 256>;

// Entry [shift][code] is an E4M3 code times 2^shift, with its fields in the order of the layout.
// Entries whose exponent would overflow are never used.
constexpr auto kFp8Recodings = [] {
  std::array<Fp8Recoding, kFp8TopExponent + 1> tables{};
  for (int code = 0; code < 256; ++code) {
    int magnitude = code & 0x7f;
    for (Fp8Recoding& table : tables) {
      table[code] = static_cast<uint8_t>(magnitude / 8 << 4 | code / 128 << 3 | magnitude % 8);
      magnitude += std::min(magnitude, 8);  // This doubles a subnormal number as well.
    }
  }
  return tables;
}();

// Returns how often a group's codes can be doubled, and its scale halved, without changing a value.
int Fp8Headroom(const std::byte* codes, int blocks, float scale) {
  uint8_t largest = 0;
  for (; blocks > 0; --blocks, codes += kBlockDepth) {
    for (int i = 0; i < kBlockDepth; ++i) {
      largest = std::max<uint8_t>(largest, static_cast<uint8_t>(codes[i]) & 0x7f);
    }
  }
  const int scale_exponent = static_cast<int>(std::bit_cast<uint32_t>(scale) >> 23 & 0xff);
  return std::clamp(scale_exponent - 1, 0, kFp8TopExponent - largest / 8);
}

template <typename Recode>
void SpreadWords(const std::byte* from, int words, std::byte* to, Recode recode) {
  for (int i = 0; i < words; ++i, from += sizeof(uint32_t), to += kWordStride) {
    const uint32_t word = recode(ReadUnaligned<uint32_t>(from));
    std::memcpy(to, &word, sizeof(word));
  }
}

// Copies one group of one row of `data` to column `lane` of the group at `to`.
void PackGroup(const Weight& weight, const WeightData& data, const StripLayout& layout, int64_t row,
               int group, int lane, std::byte* to) {
  const WeightFormat format = weight.encoding.format;
  const int first_block = group * layout.group_blocks;
  const int blocks = std::min(layout.group_blocks, layout.blocks - first_block);
  const int words = blocks * BlockWords(format);
  const int64_t first_word = (row * layout.blocks + first_block) * BlockWords(format);
  const std::byte* codes = &data.values[first_word * sizeof(uint32_t)];
  const int64_t index = row * weight.groups() + group;
  const std::byte* scale = &data.scales[index * ScaleBytes(format)];
  std::byte* scale_to = to + lane * ScaleBytes(format);
  std::byte* codes_to = to + layout.codes_offset + lane * sizeof(uint32_t);

  if (format == WeightFormat::kFp8) {
    const int shift = Fp8Headroom(codes, blocks, ReadUnaligned<float>(scale));
    const float smaller = ReadUnaligned<float>(scale) / static_cast<float>(1 << shift);
    std::memcpy(scale_to, &smaller, sizeof(smaller));
    SpreadWords(codes, words, codes_to, [&table = kFp8Recodings[shift]](uint32_t word) {
      const auto byte = [&](int i) { return uint32_t{table[word >> 8 * i & 0xff]}; };
      return byte(0) | byte(2) << 8 | byte(1) << 16 | byte(3) << 24;
    });
    return;
  }
  scale_to[0] = scale[0];
  if (format != WeightFormat::kMxfp4) scale_to[1] = scale[1];
  if (weight.encoding.has_zeros) to[layout.zeros_offset + lane] = std::byte{data.zeros[index]};
  if (format == WeightFormat::kInt8) {
    SpreadWords(codes, words, codes_to, [](uint32_t word) { return SwapMiddleBytes(word); });
  } else {
    SpreadWords(codes, words, codes_to, [](uint32_t word) { return InterleaveNibbles(word); });
  }
}

float ScaleOfLane(const QuantizedMatrix& matrix, const std::byte* group, int lane) {
  const WeightFormat format = matrix.encoding.format;
  const std::byte* from = group + lane * ScaleBytes(format);
  if (format == WeightFormat::kFp8) return ReadUnaligned<float>(from);
  if (format == WeightFormat::kMxfp4) return std::ldexp(1.0F, static_cast<int>(*from) - 127);
  const auto bits = ReadUnaligned<uint16_t>(from);
  if (matrix.scale_type == ElementType::kF16) return WidenHalf(bits);
  return std::bit_cast<float>(uint32_t{bits} << 16);
}

// Returns the value of a code, before its scale.
float ValueOfCode(WeightFormat format, int code, int zero) {
  if (format == WeightFormat::kInt4) return static_cast<float>(code - zero);
  if (format == WeightFormat::kInt8) return static_cast<int8_t>(code);
  if (format == WeightFormat::kMxfp4) return 0.5F * kMxfp4Doubled[code];
  const int exponent = code >> 4;
  const int steps = exponent == 0 ? code % 8 : (8 + code % 8) << (exponent - 1);
  return static_cast<float>(steps) * (code & 8 ? -0x1p-9F : 0x1p-9F);
}

}  // namespace

void QuantizedMatrix::ReadColumn(int column, float* out) const {
  const StripLayout layout(*this);
  const int lane = column % kStripColumns;
  const std::byte* group = data.get() + column / kStripColumns * layout.strip_bytes;
  for (int first = 0; first < depth; first += encoding.group_columns, group += layout.group_bytes) {
    const float scale = ScaleOfLane(*this, group, lane);
    const int zero =
        encoding.has_zeros ? static_cast<int>(group[layout.zeros_offset + lane]) : kInt4Midpoint;
    const std::byte* codes = group + layout.codes_offset + lane * sizeof(uint32_t);
    for (int i = 0; i < std::min(encoding.group_columns, depth - first); ++i) {
      const int code = CodeOfInput(encoding.format, codes, i);
      out[input_order.empty() ? first + i : input_order[first + i]] =
          ValueOfCode(encoding.format, code, zero) * scale;
    }
  }
}

StatusOr<std::unique_ptr<QuantizedMatrix>> PackQuantized(const Weight& weight,
                                                         const WeightData& data, Arena& arena) {
  auto matrix = std::make_unique<QuantizedMatrix>();
  matrix->encoding = weight.encoding;
  matrix->scale_type = data.type;
  matrix->gated = weight.role == WeightRole::kGateUp;
  matrix->columns = RoundUp(weight.rows, kStripColumns);
  matrix->depth = weight.columns;
  matrix->input_order = data.input_order;
  const StripLayout layout(*matrix);
  matrix->size_bytes = layout.strip_bytes * (matrix->columns / kStripColumns) * weight.matrices();
  ASSIGN_OR_RETURN(matrix->data, arena.Allocate(matrix->size_bytes));

  // The arena's memory is zeroed, which gives the padding scales and codes of zero.
  std::byte* strip = matrix->data.get();
  for (int64_t expert = 0; expert < weight.matrices(); ++expert) {
    for (int first = 0; first < matrix->columns; first += kStripColumns) {
      for (int group = 0; group < weight.groups(); ++group) {
        for (int lane = 0; lane < kStripColumns; ++lane) {
          const int row = RowOfColumn(weight, first + lane);
          if (row < 0) continue;
          PackGroup(weight, data, layout, expert * weight.rows + row, group, lane,
                    strip + group * layout.group_bytes);
        }
      }
      strip += layout.strip_bytes;
    }
  }
  return matrix;
}

}  // namespace rekindle::cpu
