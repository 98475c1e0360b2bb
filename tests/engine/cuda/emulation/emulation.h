// Lets a test configure, disturb and inspect the emulated GPUs. Thread-safe.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace rekindle::emulation {

struct GpuModel {
  int compute_capability = 89;  // The default has the least shared memory of the supported GPUs.
  int multiprocessors = 8;
  int64_t memory_bytes = int64_t{1} << 30;
};

struct Machine {
  int driver_version = 99000;  // Zero means that no driver is installed.
  std::vector<GpuModel> gpus = {{}};
};

// Replaces the machine, and undoes the effects of the functions below. Before the first call, there
// is one GPU for each entry of CUDA_VISIBLE_DEVICES, or one GPU if that is not set.
void Install(const Machine& machine);

// Held work is queued, but does not run until a later Hold() releases it.
enum class Held { kNothing, kCopies, kAllButCopies, kEverything };
void Hold(Held held);

// The GPU fails for good, as after an illegal address, once it has run this many more operations.
void FailAfter(int gpu, int operations);

// From now on, a kernel whose name contains `name` skips its first thread block. cuBLASLt's kernel
// is named "cublasLtMatmul".
void BreakKernel(const std::string& name);

struct Counts {
  int64_t launches = 0;  // Kernel launches outside graphs.
  int64_t graph_launches = 0;
  int64_t first_gemms = 0;  // GEMMs of a new shape, for which cuBLASLt may have to load a kernel.
  int64_t bytes_copied_to_host = 0;
  int64_t bank_conflicts = 0;  // Only those of ldmatrix are counted.
  int64_t live_allocations = 0;
};
Counts Count();

}  // namespace rekindle::emulation
