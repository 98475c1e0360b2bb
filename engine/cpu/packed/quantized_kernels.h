// The single-threaded tasks of a product with a QuantizedMatrix. A product has two passes: each row
// of the input is prepared once, which rounds it to integers, and tasks then multiply prepared
// rows. No result depends on which other rows or columns are in the same task.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>
#include <vector>

#include "engine/cpu/epilogue.h"
#include "engine/cpu/layout.h"
#include "engine/cpu/packed/quantized_matrix.h"

namespace rekindle::cpu {

// Returns the most bytes that a prepared row of `depth` inputs takes, for any encoding. It is a
// multiple of a cache line.
size_t MaxPreparedRowBytes(int depth);

// Returns the distance between prepared rows for this matrix. It is a multiple of a cache line.
size_t PreparedRowBytes(const QuantizedMatrix& matrix);

// Computes a range of rows and columns of in * matrix, and applies the epilogue.
struct QuantizedTask {
  const QuantizedMatrix* matrix = nullptr;
  int expert = 0;
  const std::byte* in = nullptr;  // The prepared rows, from row 0.
  Epilogue epilogue{};
  Rows out{};  // It may be tiled or not.
  // For each i from `first_row` on, the task reads row in_rows[i], or row i if the list is null,
  // and writes row i. There may be any number of rows, and they may start anywhere.
  const int32_t* in_rows = nullptr;
  int first_row = 0;
  int rows = 0;
  int first_column = 0;  // A multiple of kColumnMultiple, as is `columns`.
  int columns = 0;
};

// The entry points for one set of instructions. Cached KV depends on the bits that they compute,
// so a change to those needs a new version in the device's kv_format().
struct QuantizedKernels {
  std::string_view target;  // The SimdKernels::name. Kernels of one target compute the same bits.
  std::string_view name;    // It also tells the optional instructions, as in "avx512-vnni".
  // Prepares one row of `in`, which may be tiled or not, for `expert`. The result serves all
  // experts unless the matrix reorders its inputs. `prepared` is that row's own place, and is
  // aligned to a cache line.
  void (*prepare)(const QuantizedMatrix& matrix, int expert, const Rows& in, int row,
                  std::byte* prepared);
  void (*multiply)(const QuantizedTask& task);
};

// Returns the kernels that this machine can run, with the fastest of each target first.
std::vector<QuantizedKernels> SupportedQuantizedKernels();

// Returns the fastest kernels of a target that SupportedSimd() lists.
QuantizedKernels QuantizedKernelsFor(std::string_view target);

}  // namespace rekindle::cpu
