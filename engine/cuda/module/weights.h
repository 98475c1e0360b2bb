#pragma once

#include <cstdint>
#include <memory>
#include <span>

#include "core/base/status.h"
#include "engine/backend.h"
#include "engine/cuda/kernels/launch.h"
#include "engine/cuda/module/handles.h"

namespace rekindle::cuda {

// Tensor cores want the sides of a product to be multiples of this, as 16-byte accesses do.
inline constexpr int kWidthMultiple = 8;

// Row-major BF16. A matrix is followed by rows of zeros, up to a multiple of kWidthMultiple.
struct GpuWeights final : Weights {
  const Bf16* data() const { return reinterpret_cast<const Bf16*>(buffer.get()); }

  DeviceBuffer buffer;
  int rows = 0;  // Without the padding.
  int columns = 0;
};

// Converts tensors to BF16 on their way through a pinned buffer. Not thread-safe.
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
