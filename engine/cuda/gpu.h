// The interface between the program and the CUDA module that it loads at run time. It passes C++
// types, so the two must come from the same build.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "core/base/status.h"
#include "engine/backend.h"
#include "engine/program/program.h"

namespace rekindle {

struct GpuInfo {
  int index = 0;  // The position among the GPUs that CUDA_VISIBLE_DEVICES leaves visible.
  std::string name;
  int compute_capability = 0;  // For example, 90 for sm_90.
  int multiprocessors = 0;
  int64_t memory_bytes = 0;
  std::string uuid{};  // In NVML's spelling, which starts with "GPU-".
};

// One NVIDIA GPU. Thread-safe. Host memory that one GPU allocates serves the backends of all GPUs.
//
// A layer's part of a page of KV is an array [keys, values][KV head] of heads. A head is
// [token][head_size] in BF16. With 8-bit KV, an element is a byte, each run of 16 elements is
// stored in the order 0, 8, 1, 9 and so on, and the head ends with one scale for each token.
class Gpu : public Device {
 public:
  virtual const GpuInfo& info() const = 0;
  virtual StatusOr<int64_t> FreeBytes() const = 0;

  // Returns an error that names what the kernels cannot do for `program`. NewBackend() makes the
  // same check, but only after the weights have been loaded.
  virtual Status Supports(const Program& program) const = 0;

  // Returns the device memory that a backend takes beside its KV pool; `limits.blocks` is ignored.
  // It includes an allowance for what the driver and cuBLASLt allocate later.
  virtual int64_t WorkspaceBytes(const Program& program, const BackendLimits& limits) const = 0;

  // Returns the bytes a second at which a kernel that does nothing else reads a buffer of
  // `size_bytes`.
  virtual StatusOr<double> MeasureMemoryRate(int64_t size_bytes) = 0;
};

class GpuRuntime {
 public:
  virtual ~GpuRuntime() = default;

  virtual StatusOr<std::vector<GpuInfo>> List() const = 0;
  virtual StatusOr<std::unique_ptr<Gpu>> Open(const GpuInfo& gpu) const = 0;
};

}  // namespace rekindle

// The module's entry point. The result lives as long as the process.
extern "C" const rekindle::GpuRuntime* RekindleGpuRuntime();
