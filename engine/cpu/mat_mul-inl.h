// One task of a matrix product. It is summed in scratch memory, and then written to its
// destination.
#if defined(REKINDLE_CPU_MAT_MUL_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef REKINDLE_CPU_MAT_MUL_INL_H
#undef REKINDLE_CPU_MAT_MUL_INL_H
#else
#define REKINDLE_CPU_MAT_MUL_INL_H
#endif

#include <hwy/highway.h>

#include <algorithm>
#include <type_traits>

#include "engine/cpu/epilogue-inl.h"
#include "engine/cpu/product-inl.h"
#include "engine/cpu/simd_kernels.h"

HWY_BEFORE_NAMESPACE();
namespace rekindle::cpu::HWY_NAMESPACE {

// Returns how far ahead to prefetch weights that are used once. On Zen 5 a decode step is 12%
// faster with 4 KiB than with 768 bytes, and trimmed weights gain another 7% from 8 KiB. On Zen 4,
// which is AMD's family 19h, 4 KiB is 4% slower.
template <typename Format>
HWY_INLINE ptrdiff_t StreamAheadBytes() {
#if HWY_ARCH_X86
  if (__builtin_cpu_is("amdfam19h")) return 768;
#endif
  return std::is_same_v<Format, TrimmedFormat> ? 8192 : 4096;
}

// Returns whether BF16 matrices should be trimmed. Restoring their exponents takes four more
// instructions for each step of a tile. AMD's processors run those beside the multiply-adds,
// whereas on Intel's they would take the same ports, and slow a prefill.
inline bool TrimsBf16() {
#if HWY_TARGET == HWY_AVX3
  return __builtin_cpu_is("amd");
#else
  return false;
#endif
}

// A rectangle of a task's output that is computed in one go. It has as many rows as fit in the
// registers, and kColumnMultiple columns. `row` and `column` count from the task's first.
struct Patch {
  int row;
  int rows;
  int column;
};

// Applies the epilogue, and writes the patch to its destination.
inline void Finish(const MatMulTask& task, const Patch& patch, const float* sums) {
  const StripWriter writer(task.epilogue, *task.matrix, task.expert,
                           task.first_column + patch.column, task.out);
  float* out = task.out.Row(task.first_row + patch.row);
  const size_t row_stride = task.out.Row(1) - task.out.Row(0);
  for (int row = 0; row < patch.rows; ++row, out += row_stride, sums += kChunkColumns) {
    writer.Write(sums, sums + kChunkFloats, out);
  }
}

// Sums `depth` inputs from `first_step` on. Each strip of kColumnMultiple columns is read from
// memory once and then serves every patch of rows, while each patch prefetches its share of the
// next strip.
template <typename Format>
void SumRun(const MatMulTask& task, int first_step, int depth, float* scratch) {
  constexpr ptrdiff_t kStride = kStepBytes<Format>;
  constexpr int kPanels = kColumnMultiple / kPanelColumns;
  const FloatMatrix& matrix = *task.matrix;
  const bool last = first_step + depth == matrix.depth;
  const bool only = depth == matrix.depth;
  const bool streaming = task.rows <= kProductRows;
  const int64_t first_column = int64_t{task.expert} * matrix.columns + task.first_column;
  const Rows sums = {scratch, task.columns, true};
  Product product = {.depth_stride = kStride,
                     .panel_stride = kStride * matrix.depth,
                     .depth = depth,
                     .trimmed_base = matrix.trimmed_base.value_or(0),
                     .accumulate = first_step > 0,
                     .ahead_panel_stride = kStride * matrix.depth};
  for (int column = 0; column < task.columns; column += kColumnMultiple) {
    product.right = matrix.data.get() + first_step * kStride +
                    (first_column + column) / kPanelColumns * product.panel_stride;
    product.ahead =
        product.right + (streaming ? StreamAheadBytes<Format>() : kPanels * product.panel_stride);
    for (int row = 0; row < task.rows; row += kProductRows) {
      const Patch patch = {row, std::min(kProductRows, task.rows - row), column};
      product.left = task.in.Row(task.first_row + row) + TiledOffset(first_step);
      // If no later run needs the sums, all patches use the same few cache lines.
      product.sums = only ? scratch : sums.Row(row) + TiledOffset(column);
      product.ahead_stride = DivideUp<ptrdiff_t>(kStride * patch.rows, task.rows);
      Multiply<Format>(product, patch.rows, kPanels);
      if (last) Finish(task, patch, product.sums);
      product.ahead += depth * product.ahead_stride;
    }
  }
}

template <typename Format>
void Sum(const MatMulTask& task, float* scratch) {
  const int depth = task.matrix->depth;
  // With only one patch of rows no weight is reused, so it is quickest to read each panel to its
  // end.
  const int run = task.rows <= kProductRows ? depth : kMaxDepthRun;
  for (int step = 0; step < depth; step += run) {
    SumRun<Format>(task, step, std::min(run, depth - step), scratch);
  }
}

inline void MatMul(const MatMulTask& task, float* scratch) {
  if constexpr (kPanelColumns == kColumnMultiple) {
    if (task.matrix->trimmed_base) return Sum<TrimmedFormat>(task, scratch);
  }
  switch (task.matrix->type) {
    case ElementType::kBf16:
      return Sum<Bf16Format>(task, scratch);
    case ElementType::kF16:
      return Sum<F16Format>(task, scratch);
    case ElementType::kF32:
      return Sum<F32Format>(task, scratch);
  }
}

}  // namespace rekindle::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
