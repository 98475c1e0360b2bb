#include "engine/cpu/product_runner.h"

#include <algorithm>

#include "core/base/status.h"

namespace rekindle::cpu {
namespace {

// The most bytes of input rows that one task multiplies. It leaves room in the L2 cache for two
// strips of weights, each kColumnMultiple columns wide.
constexpr int kTaskInputBytes = 384 << 10;

int MostTaskRows(const CpuWeight& matrix) {
  const int row_bytes = matrix.floats ? std::min(matrix.depth(), kMaxDepthRun) * int{sizeof(float)}
                                      : static_cast<int>(PreparedRowBytes(*matrix.quantized));
  return std::clamp(kTaskInputBytes / row_bytes / kTileRows * kTileRows, kTileRows, kMaxTaskRows);
}

}  // namespace

ProductRunner::ProductRunner(const SimdKernels& simd, WorkerPool& pool, const Rows& scratch)
    : simd_(simd), quantized_(QuantizedKernelsFor(simd.name)), pool_(pool), scratch_(scratch) {}

void ProductRunner::ForEachRow(std::span<const RowGroup> groups,
                               absl::FunctionRef<void(int expert, int row)> body) {
  experts_and_rows_.clear();
  for (const RowGroup& group : groups) {
    for (int row = 0; row < group.rows; ++row) {
      experts_and_rows_.emplace_back(group.expert, group.first_row + row);
    }
  }
  pool_.ForEachRow(static_cast<int>(experts_and_rows_.size()), [&](int index) {
    const auto [expert, row] = experts_and_rows_[index];
    body(expert, row);
  });
}

void ProductRunner::Prepare(const CpuWeight& matrix, std::span<const RowGroup> groups,
                            const Rows& in, std::byte* prepared, const int32_t* in_rows) {
  REKINDLE_CHECK(in.tiled && matrix.depth() <= in.width);
  if (!matrix.quantized) return;
  const size_t row_bytes = PreparedRowBytes(*matrix.quantized);
  ForEachRow(groups, [&](int expert, int row) {
    quantized_.prepare(*matrix.quantized, expert, in, in_rows == nullptr ? row : in_rows[row],
                       prepared + row * row_bytes);
  });
}

void ProductRunner::CutIntoBlocks(std::span<const RowGroup> groups, int most_rows) {
  blocks_.clear();
  for (const RowGroup& group : groups) {
    if (group.rows == 0) continue;
    const int size = RoundUp(DivideUp(group.rows, DivideUp(group.rows, most_rows)), kTileRows);
    for (int row = 0; row < group.rows; row += size) {
      blocks_.push_back({group.expert, group.first_row + row, std::min(size, group.rows - row)});
    }
  }
}

int ProductRunner::TaskColumns(const CpuWeight& matrix) const {
  // Narrow tasks balance best, and a thread's next task finds the same input rows in its cache.
  // Some cases need wide tasks, though. Rows longer than kMaxDepthRun are reused only within a
  // task. And with few rows or with integers, a narrow task is so short that the cost of claiming
  // it matters.
  const auto is_short = [](const RowGroup& block) { return block.rows <= 2 * kTileRows; };
  const bool wide =
      matrix.quantized || matrix.depth() > kMaxDepthRun || std::ranges::all_of(blocks_, is_short);
  const int64_t all_columns = std::ssize(blocks_) * matrix.columns();
  int columns = wide ? kMaxTaskColumns : kColumnMultiple;
  while (columns > kColumnMultiple && all_columns / columns < pool_.balanced_tasks()) columns /= 2;
  return columns;
}

void ProductRunner::Multiply(const GroupedProduct& product) {
  const CpuWeight& matrix = *product.matrix;
  REKINDLE_CHECK(matrix.columns() <= product.out.width * (matrix.gated() ? 2 : 1));
  CutIntoBlocks(product.groups, MostTaskRows(matrix));
  const int task_columns = TaskColumns(matrix);
  const int column_tasks = DivideUp(matrix.columns(), task_columns);

  pool_.Run(static_cast<int>(blocks_.size()) * column_tasks, [&](int index, int thread) {
    const RowGroup& block = blocks_[index / column_tasks];
    const int first_column = index % column_tasks * task_columns;
    const int columns = std::min(task_columns, matrix.columns() - first_column);
    if (matrix.quantized) {
      return quantized_.multiply({.matrix = matrix.quantized.get(),
                                  .expert = block.expert,
                                  .in = product.prepared,
                                  .epilogue = product.epilogue,
                                  .out = product.out,
                                  .in_rows = product.in_rows,
                                  .first_row = block.first_row,
                                  .rows = block.rows,
                                  .first_column = first_column,
                                  .columns = columns});
    }
    simd_.mat_mul({.in = product.in,
                   .matrix = matrix.floats.get(),
                   .expert = block.expert,
                   .epilogue = product.epilogue,
                   .out = product.out,
                   .first_row = block.first_row,
                   .rows = block.rows,
                   .first_column = first_column,
                   .columns = columns},
                  scratch_.Row(thread));
  });
}

}  // namespace rekindle::cpu
