// Says which programs the CUDA backend can run. The answer needs no GPU, no weights and no CUDA
// module, and is the same for every GPU that the kernels were built for.
#pragma once

#include "core/base/status.h"
#include "engine/program/program.h"

namespace rekindle {

// Every row that the kernels read has a multiple of this many elements.
inline constexpr int kCudaWidthMultiple = 8;
// The most inputs of a packed matrix, or of an expert's.
inline constexpr int kCudaMostTiledColumns = 1 << 16;
// The largest StateGroup::key_size.
inline constexpr int kCudaMostStateKeySize = 128;

// Returns an error that names the first operation which the CUDA kernels cannot run, and why.
Status CheckCudaSupport(const Program& program);

}  // namespace rekindle
