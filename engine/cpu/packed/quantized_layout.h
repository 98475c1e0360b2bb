// Where a QuantizedMatrix and its prepared inputs lie in memory.
//
// A matrix is a sequence of strips of kStripColumns columns, which a product reads from start to
// end. A strip is a sequence of groups. A group holds one scale for each column, then one byte for
// each column's zero point if there are any, and then its blocks of kBlockDepth inputs. A block is
// [words][kStripColumns] words of 32 bits, so that each lane of a vector belongs to one column.
//
//   4-bit codes: byte j of word w has input 8w + j in its low half and 8w + 4 + j in its high half.
//   8-bit codes: word w has inputs 4w, 4w + 2, 4w + 1 and 4w + 3, so its even bytes are one pair of
//   neighbouring inputs and its odd bytes are the next.
//
// An FP8 code has its exponent in its high half, and its sign and mantissa in its low half, so that
// each half can index a table.
#pragma once

#include <cstddef>
#include <cstdint>

#include "engine/cpu/layout.h"
#include "engine/cpu/packed/quantized_matrix.h"

namespace rekindle::cpu {

inline constexpr int kStripColumns = kColumnMultiple;
inline constexpr int kBlockDepth = kPackedColumnMultiple;
// The distance between two words of one column.
inline constexpr ptrdiff_t kWordStride = kStripColumns * sizeof(uint32_t);

constexpr bool HasByteCodes(WeightFormat format) {
  return format == WeightFormat::kFp8 || format == WeightFormat::kInt8;
}

constexpr int BlockWords(WeightFormat format) { return HasByteCodes(format) ? 8 : 4; }

constexpr int ScaleBytes(WeightFormat format) {
  return format == WeightFormat::kFp8 ? 4 : format == WeightFormat::kMxfp4 ? 1 : 2;
}

// Returns the code of one input. `words` points to a column's first word in a block, from which
// `input` counts.
inline int CodeOfInput(WeightFormat format, const std::byte* words, int input) {
  if (HasByteCodes(format)) {
    return static_cast<int>(words[input / 4 * kWordStride + input % 2 * 2 + input % 4 / 2]);
  }
  return static_cast<int>(words[input / 8 * kWordStride + input % 4]) >> (input & 4) & 0xf;
}

struct StripLayout {
  explicit StripLayout(const QuantizedMatrix& matrix)
      : blocks(matrix.depth / kBlockDepth),
        group_blocks(matrix.encoding.group_columns / kBlockDepth),
        zeros_offset(kStripColumns * ScaleBytes(matrix.encoding.format)),
        codes_offset(zeros_offset + (matrix.encoding.has_zeros ? kStripColumns : 0)),
        block_bytes(BlockWords(matrix.encoding.format) * kWordStride),
        group_bytes(codes_offset + group_blocks * block_bytes),
        strip_bytes(DivideUp(blocks, group_blocks) * codes_offset + blocks * block_bytes) {}

  int blocks;
  int group_blocks;        // The last group may have fewer.
  ptrdiff_t zeros_offset;  // This and the next count from the start of a group.
  ptrdiff_t codes_offset;
  ptrdiff_t block_bytes;
  ptrdiff_t group_bytes;
  ptrdiff_t strip_bytes;
};

// Twice the value of each E2M1 code.
inline constexpr int8_t kMxfp4Doubled[16] = {0, 1,  2,  3,  4,  6,  8,  12,
                                             0, -1, -2, -3, -4, -6, -8, -12};
// This is added to those, because x86 multiplies an unsigned byte by a signed one.
inline constexpr int kMxfp4Offset = 12;

// A product takes an FP8 code as a 16-bit count of 1/64ths. That is exact from 1/8 up, and a
// smaller code is off by less than one count. Packing doubles a group's codes and halves its scale
// until the largest code is at least 256, so the error is below 2^-14 of the group's largest
// weight. It stops earlier only if the scale would become subnormal.
//
// The count is the product of these two factors, divided by 2^15 and rounded. Both are negated,
// because 16 bits hold -2^15 but not 2^15.
inline constexpr int kFp8Counts = 64;
constexpr int16_t Fp8PowerFactor(int exponent) {
  return static_cast<int16_t>(exponent == 0 ? 0 : -(1 << exponent));
}
constexpr int16_t Fp8MantissaFactor(int sign_and_mantissa) {
  const int magnitude = (8 + sign_and_mantissa % 8) << 11;
  return static_cast<int16_t>(sign_and_mantissa >= 8 ? magnitude : -magnitude);
}

// A prepared row is a sequence of one of these two, for each kBlockDepth inputs. An input is its
// code times the scale, which is NaN if any input of the block is not finite.

// For 4-bit weights. The largest magnitude becomes 127.
struct ByteInputs {
  int8_t codes[kBlockDepth];
  float scale;
  // Minus the sum of the codes, times what an unpacked weight exceeds its value by. If each group
  // has its own zero point, the product multiplies by that.
  int32_t correction;
};

// For 8-bit weights. The magnitudes add up to less than 2^15, so no sum of products overflows.
struct WordInputs {
  int16_t codes[kBlockDepth];
  float scale;
};

}  // namespace rekindle::cpu
