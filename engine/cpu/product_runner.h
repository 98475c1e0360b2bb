#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <utility>
#include <vector>

#include "engine/cpu/cpu_weight.h"
#include "engine/cpu/layout.h"
#include "engine/cpu/packed/quantized_kernels.h"
#include "engine/cpu/simd_kernels.h"
#include "engine/cpu/worker_pool.h"

namespace rekindle::cpu {

// Consecutive rows that are multiplied by one expert's matrix. A dense product has one group.
struct RowGroup {
  int expert = 0;
  int first_row = 0;  // A multiple of kTileRows.
  int rows = 0;
};

// out = in * matrix, after the epilogue.
struct GroupedProduct {
  const CpuWeight* matrix = nullptr;
  std::span<const RowGroup> groups{};
  Rows in{};  // It must be tiled. Only a FloatMatrix reads it.
  // A QuantizedMatrix reads these instead: row i is prepared row in_rows[i], or i if that is null.
  const std::byte* prepared = nullptr;
  const int32_t* in_rows = nullptr;
  Epilogue epilogue{};
  Rows out;
};

// Cuts products into tasks, and runs them on a WorkerPool. Tasks divide the outputs among them and
// never split a sum, so the result does not depend on the number of threads.
class ProductRunner {
 public:
  // `scratch` has a row for each thread. It and `pool` must outlive this.
  ProductRunner(const SimdKernels& simd, WorkerPool& pool, const Rows& scratch);

  // If the matrix is quantised, this rounds the groups' rows of `in` into `prepared`. Row i
  // comes from row in_rows[i], or i if that is null.
  void Prepare(const CpuWeight& matrix, std::span<const RowGroup> groups, const Rows& in,
               std::byte* prepared, const int32_t* in_rows = nullptr);
  void Multiply(const GroupedProduct& product);

  // Calls `body` for each row of the groups, spread over the threads.
  void ForEachRow(std::span<const RowGroup> groups,
                  absl::FunctionRef<void(int expert, int row)> body);

 private:
  // Fills `blocks_` with the groups, cut into equal parts of at most `most_rows` rows.
  void CutIntoBlocks(std::span<const RowGroup> groups, int most_rows);
  int TaskColumns(const CpuWeight& matrix) const;

  const SimdKernels simd_;
  const QuantizedKernels quantized_;
  WorkerPool& pool_;
  const Rows scratch_;
  std::vector<RowGroup> blocks_;
  std::vector<std::pair<int, int>> experts_and_rows_;
};

}  // namespace rekindle::cpu
