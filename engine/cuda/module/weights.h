#pragma once

#include <cstdint>
#include <functional>
#include <memory>

#include "core/base/status.h"
#include "engine/backend.h"
#include "engine/cuda/kernels/launch.h"
#include "engine/cuda/kernels/products/tiled_matrix.h"
#include "engine/cuda/module/handles.h"

namespace rekindle::cuda {

// Tensor cores and 16-byte accesses both need a matrix's sides to be multiples of this.
inline constexpr int kWidthMultiple = 8;
inline constexpr int kMostTiledColumns = 1 << 16;

// Returns whether a weight is kept in tiles, which only ProductRunner can read. Any other weight is
// row-major, in FP32 if it is precise and otherwise in BF16. A matrix is then padded with rows of
// zeros up to a multiple of kWidthMultiple.
inline bool IsTiled(const Weight& weight) {
  if (weight.role == WeightRole::kVector) return false;
  return weight.experts > 0 || weight.encoding.format != WeightFormat::kFloat;
}

// A weight on a GPU.
struct GpuWeights final : DeviceWeight {
  // These are only for a weight that is not tiled. Experts' vectors follow one another.
  const Bf16* data() const {
    REKINDLE_CHECK(!is_precise);
    return reinterpret_cast<const Bf16*>(buffer.get());
  }
  const float* floats() const {
    REKINDLE_CHECK(is_precise);
    return reinterpret_cast<const float*>(buffer.get());
  }

  DeviceBuffer buffer;
  int rows = 0;  // The rows of one expert, without the padding.
  int columns = 0;
  int experts = 0;
  bool is_precise = false;
  bool is_tiled = false;
  TiledMatrix tiled;  // Only for a tiled weight. It points into `buffer`.
};

// Uploads weights to the GPU through a pinned buffer, in the GPU's layout. Not thread-safe.
class WeightUploader {
 public:
  static StatusOr<WeightUploader> Create();

  StatusOr<std::unique_ptr<DeviceWeight>> Upload(const Weight& weight, const WeightData& data);

 private:
  Status UploadPrecise(const Weight& weight, const WeightData& data, GpuWeights& to);
  Status UploadRows(const Weight& weight, const WeightData& data, GpuWeights& to);
  Status UploadTiled(const Weight& weight, const WeightData& data, GpuWeights& to);
  // Sends an array in pieces. `stage(first, count)` must write those items to `staging_`.
  Status Send(std::byte* to, int64_t items, int64_t item_bytes,
              const std::function<void(int64_t, int64_t)>& stage);

  Stream stream_;
  MappedBuffer staging_;
};

}  // namespace rekindle::cuda
