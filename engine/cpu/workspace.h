#pragma once

#include <cstddef>
#include <memory>
#include <vector>

#include "core/base/status.h"
#include "engine/backend.h"
#include "engine/cpu/layout.h"

namespace rekindle::cpu {

// The memory that one backend's steps work in. It starts as zeros, and is committed as it is used.
struct Workspace {
  // The most tokens in one forward pass. A longer step is computed in several.
  int pass_rows = 0;
  // One for each of Program::values, from the start of its buffer. The logits have a row for every
  // slice of a step, and other values have the rows of one pass.
  std::vector<Rows> values;
  std::vector<Rows> rotations;  // For each table of frequencies, RopeLayer::rotations.
  Rows logits;
  Rows scratch;                   // One row for each thread.
  std::byte* prepared = nullptr;  // The input of a product with a quantised matrix.

  // Experts are computed in waves of at most this many rows, in the memory below.
  int wave_rows = 0;
  float* wave_inputs = nullptr;
  float* wave_gated = nullptr;
  std::byte* wave_prepared = nullptr;
  float* wave_results = nullptr;

  std::unique_ptr<HostMemory> memory;
};

StatusOr<Workspace> MapWorkspace(const Program& program, const BackendLimits& limits);

}  // namespace rekindle::cpu
