#pragma once

#include <cstdint>
#include <memory>
#include <span>

#include "core/base/status.h"
#include "engine/backend.h"
#include "engine/cuda/kernels/launch.h"
#include "engine/cuda/module/handles.h"

namespace rekindle::cuda {

// Tensor cores and 16-byte accesses both need a matrix's sides to be multiples of this.
inline constexpr int kWidthMultiple = 8;

// Weights on a GPU, in row-major BF16. A matrix is padded with rows of zeros up to a multiple of
// kWidthMultiple.
struct GpuWeights final : Weights {
  const Bf16* data() const { return reinterpret_cast<const Bf16*>(buffer.get()); }

  DeviceBuffer buffer;
  int rows = 0;  // The rows without the padding.
  int columns = 0;
};

// Uploads tensors to the GPU through a pinned buffer, converting them to BF16. Not thread-safe.
class WeightUploader {
 public:
  static StatusOr<WeightUploader> Create();

  StatusOr<std::unique_ptr<Weights>> Upload(WeightsKind kind, std::span<const TensorView> parts);

 private:
  Status Send(const TensorView& part, std::byte* to);

  Stream stream_;
  MappedBuffer staging_;
};

}  // namespace rekindle::cuda
