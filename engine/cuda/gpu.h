// What the CUDA module gives the program that loads it. Both are built together.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "core/base/status.h"
#include "engine/backend.h"
#include "engine/kernels.h"

namespace rekindle {

struct GpuInfo {
  int index = 0;  // Among the GPUs that CUDA_VISIBLE_DEVICES leaves visible.
  std::string name;
  int compute_capability = 0;  // 90 for sm_90.
  int multiprocessors = 0;
  int64_t memory_bytes = 0;
  std::string uuid{};  // As NVML writes it.
};

// Any thread may call it. Host memory from one GPU serves the backends of all.
//
// A KV block is [layer][keys, values][KV head] pages of [token][head_size], in BF16. With 8 bits,
// each 16 elements lie in the order 0, 8, 1, 9 and so on, and a page ends with its [token] scales.
class Gpu : public Device {
 public:
  virtual const GpuInfo& info() const = 0;
  virtual StatusOr<int64_t> FreeBytes() const = 0;

  // Refuses by name a shape that the kernels lack, as NewBackend() would once the weights are in.
  virtual Status Supports(const ModelShape& shape) const = 0;

  // The device memory that a backend takes beside its KV pool, whatever `limits.blocks` is. It
  // includes an allowance for what the driver and cuBLASLt allocate later.
  virtual int64_t WorkspaceBytes(const ModelShape& shape, const BackendLimits& limits) const = 0;

  // Bytes a second that a kernel which does nothing else reads from a buffer of `size_bytes`.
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
