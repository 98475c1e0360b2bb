// How a checkpoint stores one quantised matrix. N is its rows, K its columns and G its groups.
#pragma once

#include <algorithm>

#include "engine/program/weight.h"

namespace rekindle {

// The tensors that hold a matrix. Where codes share a word, the first has the lowest bits.
enum class Packing {
  // `weight` [N, K] has a code in each byte, beside `weight_scale` or `weight_scale_inv`. Both are
  // factors, despite the second name.
  kBytes,
  // From compressed-tensors: `weight_packed` [N, words] and `weight_scale` [N, G]. Integer codes
  // are unsigned, as are those of `weight_zero_point` [words, G].
  kRows,
  // `qweight` [K, words], `qzeros` [G, words] and `scales` [G, N]. The eight codes of a word belong
  // to rows 0, 2, 4, 6, 1, 3, 5 and 7.
  kAwq,
  // `qweight` [words, N], `qzeros` [G, words], `scales` [G, N], and `g_idx` [K] with each column's
  // group.
  kGptq,
  // MXFP4 as gpt-oss has it: `_blocks` [N, G, 16] and `_scales` [N, G]. In a tensor that holds both
  // a gate and what it gates, their rows alternate.
  kBlocks,
};

struct Scheme {
  Packing packing = Packing::kBytes;
  WeightFormat format = WeightFormat::kFp8;
  int group_columns = 0;  // 0 stands for a whole row.
  int block_rows = 1;     // The rows that share their scales. 0 stands for all of them.
  bool has_zeros = false;
  int zero_offset = 0;  // This is added to a stored zero point.
  bool reorders_inputs = false;
  bool has_inverse_name = false;  // Whether the scales are expected as `weight_scale_inv`.

  int bits() const { return format == WeightFormat::kFp8 || format == WeightFormat::kInt8 ? 8 : 4; }
  // The result ignores `reorders_inputs`, because an order may turn out to be the plain one.
  Encoding EncodingFor(int columns) const {
    return {format, group_columns == 0 ? columns : std::min(group_columns, columns), has_zeros};
  }

  bool operator==(const Scheme&) const = default;
};

}  // namespace rekindle
