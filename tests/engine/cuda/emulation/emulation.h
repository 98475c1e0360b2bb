// What a test can do to the emulated GPUs. Thread-safe.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace rekindle::emulation {

struct GpuModel {
  int compute_capability = 89;  // Of those supported, it has the least shared memory.
  int multiprocessors = 8;
  int64_t memory_bytes = int64_t{1} << 30;
};

struct Machine {
  int driver_version = 99000;  // 0: no driver.
  std::vector<GpuModel> gpus = {{}};
};

// Replaces the machine, and undoes all that the functions below did. Until it is first called,
// there is one GPU for each entry of CUDA_VISIBLE_DEVICES, or one if that is not set.
void Install(const Machine& machine);

// Work that is held is queued, but does not run until it is released.
enum class Held { kNothing, kCopies, kAllButCopies, kEverything };
void Hold(Held held);

// The GPU fails for good, as after an illegal address, once it has run this many more operations.
void FailAfter(int gpu, int operations);

// Kernels that are launched from now on, and whose names contain this, skip their first thread
// block. cuBLASLt's is named "cublasLtMatmul".
void BreakKernel(const std::string& name);

struct Counts {
  int64_t launches = 0;  // Of kernels, outside graphs.
  int64_t graph_launches = 0;
  int64_t first_gemms = 0;  // Of a shape, for which cuBLASLt may have to load a kernel.
  int64_t bytes_copied_to_host = 0;
  int64_t bank_conflicts = 0;  // In ldmatrix.
  int64_t live_allocations = 0;
};
Counts Count();

}  // namespace rekindle::emulation
