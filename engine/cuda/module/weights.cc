#include "engine/cuda/module/weights.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <vector>

#include "engine/bf16.h"

namespace rekindle::cuda {
namespace {

constexpr int64_t kStagingElements = int64_t{2} << 20;

float FloatFromHalf(int bits) {
  const int exponent = bits >> 10 & 31;
  const int fraction = bits & 1023;
  float size = std::ldexp(static_cast<float>(exponent == 0 ? fraction : 1024 + fraction),
                          std::max(exponent, 1) - 25);
  if (exponent == 31) size = fraction == 0 ? INFINITY : NAN;
  return bits >> 15 != 0 ? -size : size;
}

const std::vector<Bf16>& Bf16OfEachHalf() {
  static const std::vector<Bf16> table = [] {
    std::vector<Bf16> all(1 << 16);
    for (int bits = 0; bits < 1 << 16; ++bits) all[bits] = Bf16FromFloat(FloatFromHalf(bits));
    return all;
  }();
  return table;
}

template <typename Element, typename Convert>
void ConvertEach(const std::byte* from, int64_t first, std::span<Bf16> to, Convert convert) {
  for (Bf16& result : to) {
    Element element;
    std::memcpy(&element, from + first++ * sizeof(element), sizeof(element));
    result = convert(element);
  }
}

void ConvertToBf16(const WeightData& data, int64_t first, std::span<Bf16> to) {
  switch (data.type) {
    case ElementType::kBf16:
      std::memcpy(to.data(), data.values.data() + first * sizeof(Bf16), to.size_bytes());
      return;
    case ElementType::kF16:
      return ConvertEach<uint16_t>(data.values.data(), first, to,
                                   [&table = Bf16OfEachHalf()](uint16_t i) { return table[i]; });
    case ElementType::kF32:
      return ConvertEach<float>(data.values.data(), first, to, Bf16FromFloat);
  }
}

}  // namespace

StatusOr<WeightUploader> WeightUploader::Create() {
  WeightUploader uploader;
  ASSIGN_OR_RETURN(uploader.stream_, NewStream());
  ASSIGN_OR_RETURN(uploader.staging_, AllocateMapped(kStagingElements * sizeof(Bf16)));
  return uploader;
}

StatusOr<std::unique_ptr<DeviceWeight>> WeightUploader::Upload(const Weight& weight,
                                                               const WeightData& data) {
  if (IsTiled(weight)) return Unimplemented("CUDA cannot hold {}", weight.name());
  auto weights = std::make_unique<GpuWeights>();
  weights->rows = weight.rows;
  weights->columns = weight.columns;
  const int64_t rows =
      weight.role == WeightRole::kVector ? 1 : RoundUp(weight.rows, kWidthMultiple);
  const int64_t padded = rows * weight.columns;
  ASSIGN_OR_RETURN(weights->buffer, AllocateDevice(padded * sizeof(Bf16), "weights"));
  for (int64_t first = 0; first < padded; first += kStagingElements) {
    const std::span chunk(reinterpret_cast<Bf16*>(staging_.get()),
                          std::min(kStagingElements, padded - first));
    const int64_t given = std::clamp<int64_t>(weight.elements() - first, 0, std::ssize(chunk));
    if (given > 0) ConvertToBf16(data, first, chunk.first(given));
    std::ranges::fill(chunk.subspan(given), 0);
    RETURN_IF_ERROR(CopyNow(weights->buffer.get() + first * sizeof(Bf16), chunk.data(),
                            chunk.size_bytes(), stream_.get()));
  }
  return weights;
}

}  // namespace rekindle::cuda
