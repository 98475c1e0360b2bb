#include "engine/cuda/module/weights.h"

#include <algorithm>
#include <cstring>

#include "engine/cuda/module/product_layout.h"
#include "engine/tensor_elements.h"

namespace rekindle::cuda {
namespace {

constexpr int64_t kStagingBytes = int64_t{4} << 20;

}  // namespace

StatusOr<WeightUploader> WeightUploader::Create() {
  WeightUploader uploader;
  ASSIGN_OR_RETURN(uploader.stream_, NewStream());
  ASSIGN_OR_RETURN(uploader.staging_, AllocateMapped(kStagingBytes));
  return uploader;
}

StatusOr<std::unique_ptr<DeviceWeight>> WeightUploader::Upload(const Weight& weight,
                                                               const WeightData& data) {
  auto weights = std::make_unique<GpuWeights>();
  weights->rows = weight.rows;
  weights->columns = weight.columns;
  weights->experts = weight.experts;
  weights->is_tiled = IsTiled(weight);
  weights->is_precise = weight.precise;
  RETURN_IF_ERROR(weight.precise      ? UploadPrecise(weight, data, *weights)
                  : weights->is_tiled ? UploadTiled(weight, data, *weights)
                                      : UploadRows(weight, data, *weights));
  return weights;
}

Status WeightUploader::UploadPrecise(const Weight& weight, const WeightData& data, GpuWeights& to) {
  ASSIGN_OR_RETURN(to.buffer, AllocateDevice(weight.elements() * sizeof(float), "weights"));
  return Send(to.buffer.get(), weight.elements(), sizeof(float), [&](int64_t first, int64_t count) {
    for (float& element : std::span(reinterpret_cast<float*>(staging_.get()), count)) {
      element = ReadFloat(data.type, data.values.data(), first++);
    }
  });
}

Status WeightUploader::UploadRows(const Weight& weight, const WeightData& data, GpuWeights& to) {
  const int64_t rows =
      weight.role == WeightRole::kVector ? weight.matrices() : RoundUp(weight.rows, kWidthMultiple);
  const int64_t padded = rows * weight.columns;
  ASSIGN_OR_RETURN(to.buffer, AllocateDevice(padded * sizeof(Bf16), "weights"));
  return Send(to.buffer.get(), padded, sizeof(Bf16), [&](int64_t first, int64_t count) {
    const std::span chunk(reinterpret_cast<Bf16*>(staging_.get()), count);
    const int64_t given = std::clamp<int64_t>(weight.elements() - first, 0, count);
    if (given > 0) ConvertToBf16(data, first, chunk.first(given));
    std::ranges::fill(chunk.subspan(given), 0);
  });
}

Status WeightUploader::UploadTiled(const Weight& weight, const WeightData& data, GpuWeights& to) {
  static_assert(int64_t{kMostTiledColumns} * kStripRows * sizeof(Bf16) <= kStagingBytes);
  if (weight.columns > kMostTiledColumns || weight.columns % kWidthMultiple != 0) {
    return Unimplemented("{} has {} columns, but CUDA needs a multiple of {} up to {}",
                         weight.name(), weight.columns, kWidthMultiple, kMostTiledColumns);
  }
  TiledMatrix& matrix = to.tiled = TiledLayout(weight);
  matrix.factor = TiledFactor(weight, data);
  const int64_t strips = int64_t{weight.matrices()} * matrix.strips;
  const int64_t order_bytes = std::ssize(data.input_order) * int64_t{sizeof(int32_t)};
  ASSIGN_OR_RETURN(to.buffer, AllocateDevice(strips * matrix.strip_bytes + order_bytes, "weights"));
  matrix.data = reinterpret_cast<const char*>(to.buffer.get());
  if (weight.encoding.reorders_inputs) {
    std::byte* order = to.buffer.get() + strips * matrix.strip_bytes;
    matrix.input_order = reinterpret_cast<const int*>(order);
    RETURN_IF_ERROR(Send(
        order, std::ssize(data.input_order), sizeof(int32_t), [&](int64_t first, int64_t count) {
          std::memcpy(staging_.get(), &data.input_order[first], count * sizeof(int32_t));
        }));
  }
  return Send(to.buffer.get(), strips, matrix.strip_bytes, [&](int64_t first, int64_t count) {
    for (int64_t i = 0; i < count; ++i) {
      WriteStrip(weight, data, matrix, first + i,
                 std::span(staging_.get() + i * matrix.strip_bytes, matrix.strip_bytes));
    }
  });
}

Status WeightUploader::Send(std::byte* to, int64_t items, int64_t item_bytes,
                            const std::function<void(int64_t, int64_t)>& stage) {
  const int64_t at_once = kStagingBytes / item_bytes;
  for (int64_t first = 0; first < items; first += at_once) {
    const int64_t count = std::min(at_once, items - first);
    stage(first, count);
    RETURN_IF_ERROR(
        CopyNow(to + first * item_bytes, staging_.get(), count * item_bytes, stream_.get()));
  }
  return OkStatus();
}

}  // namespace rekindle::cuda
