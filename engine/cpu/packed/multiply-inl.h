// One task of a product with a QuantizedMatrix.
//
// A block of weights is unpacked once, and stays in registers while the rows pass by. A row's
// products with a block are summed exactly as integers, and then scaled and added to the row's
// floats, block after block. So a result's bits do not depend on the other rows.
#if defined(REKINDLE_CPU_PACKED_MULTIPLY_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef REKINDLE_CPU_PACKED_MULTIPLY_INL_H
#undef REKINDLE_CPU_PACKED_MULTIPLY_INL_H
#else
#define REKINDLE_CPU_PACKED_MULTIPLY_INL_H
#endif

#include <hwy/highway.h>

#include <algorithm>

#include "engine/cpu/epilogue-inl.h"
#include "engine/cpu/packed/block_portable-inl.h"
#include "engine/cpu/packed/block_x86-inl.h"
#include "engine/cpu/packed/quantized_kernels.h"

HWY_BEFORE_NAMESPACE();
namespace rekindle::cpu::HWY_NAMESPACE {

// The most rows that share one unpacking of the weights. More would gain nothing, and their inputs
// would crowd the L1 cache.
inline constexpr int kMaxBandRows = 32;
// How far ahead to prefetch weights. With one to four rows on Zen 5, half of this is a tenth
// slower.
inline constexpr ptrdiff_t kWeightsAheadBytes = 8192;

// Some of a task's rows, which pass over all its columns together.
struct Band {
  int rows;
  const std::byte* in[kMaxBandRows];
  float* out[kMaxBandRows];
  alignas(kCacheLineBytes) float sums[kMaxBandRows][kStripColumns];  // For the current strip.
};

template <WeightFormat kFormat>
HWY_INLINE Vector LoadScales(const std::byte* from, ElementType type) {
  if constexpr (kFormat == WeightFormat::kFp8) {
    return hn::LoadU(kFloats, reinterpret_cast<const float*>(from));
  } else if constexpr (kFormat == WeightFormat::kMxfp4) {
    const hn::Rebind<uint8_t, Floats> bytes;
    const IntegerVector exponents =
        hn::PromoteTo(kIntegers, hn::LoadU(bytes, reinterpret_cast<const uint8_t*>(from)));
    // The smallest scale is a subnormal number, with only the top bit of its mantissa set.
    return hn::BitCast(kFloats, hn::Max(hn::ShiftLeft<23>(exponents), hn::Set(kIntegers, 1 << 22)));
  } else if (type == ElementType::kF16) {
    const hn::Rebind<hwy::float16_t, Floats> halves;
    return hn::PromoteTo(kFloats, hn::LoadU(halves, reinterpret_cast<const hwy::float16_t*>(from)));
  } else {
    const hn::Rebind<uint16_t, Floats> halves;
    const auto bits = hn::LoadU(halves, reinterpret_cast<const uint16_t*>(from));
    return hn::BitCast(kFloats, hn::ShiftLeft<16>(hn::PromoteTo(kWords, bits)));
  }
}

// Adds a block's products to the sums of kCount rows from `row` on, and the columns from `column`
// on. The block's inputs lie `offset` bytes into each row.
template <int kCount, typename Block>
HWY_INLINE void AddRows(const Block& block, const Vector* scales, ptrdiff_t offset, Band& band,
                        ptrdiff_t row, int column) {
  using Inputs = typename Block::Inputs;
  const Inputs* inputs[kCount];
#pragma GCC unroll 8
  for (int i = 0; i < kCount; ++i) {
    inputs[i] = Opaque(reinterpret_cast<const Inputs*>(band.in[row + i] + offset));
  }
  IntegerVector dots[kCount][Block::kVectors];
  block.template Multiply<kCount>(inputs, dots);
  float* sums = &band.sums[row][column];
#pragma GCC unroll 8
  for (int i = 0; i < kCount; ++i) {
    const Vector input_scale = Splat(inputs[i]->scale);
#pragma GCC unroll 2
    for (int v = 0; v < Block::kVectors; ++v) {
      float* sum = sums + i * kStripColumns + v * kLanes;
      const Vector dot = hn::Mul(hn::ConvertTo(kFloats, dots[i][v]), input_scale);
      hn::Store(hn::MulAdd(dot, scales[v], hn::Load(kFloats, sum)), kFloats, sum);
    }
  }
}

// Adds a strip's products to the band's sums.
template <WeightFormat kFormat, bool kHasZeros, bool kVnni>
void SumStrip(const StripLayout& layout, ElementType scale_type, const std::byte* strip,
              Band& band) {
  using Block = UnpackedBlock<kFormat, kHasZeros, kVnni>;
  constexpr ptrdiff_t kZerosOffset = kStripColumns * ScaleBytes(kFormat);
  constexpr ptrdiff_t kCodesOffset = kZerosOffset + (kHasZeros ? kStripColumns : 0);
  constexpr ptrdiff_t kBlockBytes = BlockWords(kFormat) * kWordStride;
  constexpr int kColumns = Block::kVectors * kLanes;
  const ptrdiff_t rows = band.rows;
  const ptrdiff_t end = layout.blocks * sizeof(typename Block::Inputs);
  const std::byte* group = strip;
  const std::byte* words = strip;
  int left_in_group = 0;
  for (ptrdiff_t offset = 0; offset < end; offset += sizeof(typename Block::Inputs)) {
    if (left_in_group == 0) {
      left_in_group = layout.group_blocks;
      group = words;
      words += kCodesOffset;
      for (ptrdiff_t i = 0; i < kCodesOffset; i += kCacheLineBytes) {
        __builtin_prefetch(group + kWeightsAheadBytes + i);
      }
    }
#pragma GCC unroll 1
    for (int column = 0; column < kStripColumns; column += kColumns) {
      constexpr ptrdiff_t kColumnBytes = kBlockBytes / kStripColumns;
#pragma GCC unroll 16
      for (ptrdiff_t i = 0; i < kColumns * kColumnBytes; i += kCacheLineBytes) {
        __builtin_prefetch(words + kWeightsAheadBytes + column * kColumnBytes + i);
      }
      const Block block(words + column * sizeof(uint32_t), group + kZerosOffset + column);
      Vector scales[Block::kVectors];
#pragma GCC unroll 2
      for (int v = 0; v < Block::kVectors; ++v) {
        const std::byte* from = group + (column + v * kLanes) * ScaleBytes(kFormat);
        scales[v] = LoadScales<kFormat>(from, scale_type);
      }
      ptrdiff_t row = 0;
      for (; row + Block::kRows <= rows; row += Block::kRows) {
        AddRows<Block::kRows>(block, scales, offset, band, row, column);
      }
      for (; row < rows; ++row) AddRows<1>(block, scales, offset, band, row, column);
    }
    words += kBlockBytes;
    --left_in_group;
  }
}

// Applies the epilogue to the strip from `column` on, and writes it to its destination. It leaves
// the sums at zero for the next strip.
inline void FinishStrip(const QuantizedTask& task, int column, Band& band) {
  const StripWriter writer(task.epilogue, *task.matrix, task.expert, column, task.out);
  for (int row = 0, rows = band.rows; row < rows; ++row) {
    float* sums = band.sums[row];
    writer.Write(sums, sums + kChunkColumns, band.out[row]);
    for (int i = 0; i < kStripColumns; i += kLanes) hn::Store(hn::Zero(kFloats), kFloats, sums + i);
  }
}

template <bool kVnni>
auto StripFunction(const Encoding& encoding) {
  using enum WeightFormat;
  if (encoding.format == kFp8) return &SumStrip<kFp8, false, kVnni>;
  if (encoding.format == kInt8) return &SumStrip<kInt8, false, kVnni>;
  if (encoding.format == kMxfp4) return &SumStrip<kMxfp4, false, kVnni>;
  return encoding.has_zeros ? &SumStrip<kInt4, true, kVnni> : &SumStrip<kInt4, false, kVnni>;
}

template <bool kVnni>
void MultiplyQuantized(const QuantizedTask& task) {
  const QuantizedMatrix& matrix = *task.matrix;
  const StripLayout layout(matrix);
  const auto sum_strip = StripFunction<kVnni>(matrix.encoding);
  const size_t row_bytes = PreparedRowBytes(matrix);
  const int64_t first_column = int64_t{task.expert} * matrix.columns + task.first_column;
  Band band;
  for (int done = 0; done < task.rows; done += band.rows) {
    const int left = task.rows - done;
    band.rows = std::min(left, RoundUp(DivideUp(left, DivideUp(left, kMaxBandRows)), 4));
    for (int i = 0; i < band.rows; ++i) {
      const int row = task.first_row + done + i;
      band.in[i] = task.in + (task.in_rows == nullptr ? row : task.in_rows[row]) * row_bytes;
      band.out[i] = task.out.Row(row);
      std::fill_n(band.sums[i], kStripColumns, 0.0F);
    }
    const std::byte* strip = matrix.data.get() + first_column / kStripColumns * layout.strip_bytes;
    for (int i = 0; i < task.columns; i += kStripColumns, strip += layout.strip_bytes) {
      sum_strip(layout, matrix.scale_type, strip, band);
      FinishStrip(task, task.first_column + i, band);
    }
  }
}

}  // namespace rekindle::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
