#include "engine/cuda/module/weights.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>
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

void ConvertToBf16(const TensorView& part, int64_t first, std::span<Bf16> to) {
  switch (part.type) {
    case ElementType::kBf16:
      std::memcpy(to.data(), part.data + first * sizeof(Bf16), to.size_bytes());
      return;
    case ElementType::kF16:
      return ConvertEach<uint16_t>(part.data, first, to,
                                   [&table = Bf16OfEachHalf()](uint16_t i) { return table[i]; });
    case ElementType::kF32:
      return ConvertEach<float>(part.data, first, to, Bf16FromFloat);
  }
}

// Returns the shape that `parts` have when they are joined.
StatusOr<TensorView> Join(WeightsKind kind, std::span<const TensorView> parts) {
  if (kind == WeightsKind::kGateUp && (parts.size() != 2 || parts[0].rows != parts[1].rows)) {
    return InvalidArgument("gate and up must be two matrices of one shape");
  }
  TensorView whole;
  for (const TensorView& part : parts) {
    if (kind == WeightsKind::kVector) {
      whole = {.rows = 1, .columns = whole.columns + part.rows * part.columns};
    } else if (part.columns == parts[0].columns) {
      whole = {.rows = whole.rows + part.rows, .columns = part.columns};
    } else {
      return InvalidArgument("cannot stack rows of {} and {}", parts[0].columns, part.columns);
    }
  }
  if (std::min(whole.rows, whole.columns) < 1 ||
      std::max(whole.rows, whole.columns) > std::numeric_limits<int>::max() / 2) {
    return InvalidArgument("cannot hold weights of {} by {}", whole.rows, whole.columns);
  }
  return whole;
}

}  // namespace

StatusOr<WeightUploader> WeightUploader::Create() {
  WeightUploader uploader;
  ASSIGN_OR_RETURN(uploader.stream_, NewStream());
  ASSIGN_OR_RETURN(uploader.staging_, AllocateMapped(kStagingElements * sizeof(Bf16)));
  return uploader;
}

StatusOr<std::unique_ptr<Weights>> WeightUploader::Upload(WeightsKind kind,
                                                          std::span<const TensorView> parts) {
  ASSIGN_OR_RETURN(const TensorView whole, Join(kind, parts));
  auto weights = std::make_unique<GpuWeights>();
  weights->rows = static_cast<int>(whole.rows);
  weights->columns = static_cast<int>(whole.columns);
  const int64_t rows = kind == WeightsKind::kVector ? 1 : RoundUp(weights->rows, kWidthMultiple);
  const int64_t row_bytes = whole.columns * int64_t{sizeof(Bf16)};
  ASSIGN_OR_RETURN(weights->buffer, AllocateDevice(rows * row_bytes, "weights"));

  std::byte* to = weights->buffer.get();
  for (const TensorView& part : parts) {
    RETURN_IF_ERROR(Send(part, to));
    to += part.rows * part.columns * sizeof(Bf16);
  }
  const std::vector<std::byte> zeros((rows - whole.rows) * row_bytes);
  RETURN_IF_ERROR(Send({ElementType::kBf16, rows - whole.rows, whole.columns, zeros.data()}, to));
  return weights;
}

Status WeightUploader::Send(const TensorView& part, std::byte* to) {
  const int64_t elements = part.rows * part.columns;
  for (int64_t first = 0; first < elements; first += kStagingElements) {
    const std::span chunk(reinterpret_cast<Bf16*>(staging_.get()),
                          std::min(kStagingElements, elements - first));
    ConvertToBf16(part, first, chunk);
    RETURN_IF_ERROR(
        CopyNow(to + first * sizeof(Bf16), chunk.data(), chunk.size_bytes(), stream_.get()));
  }
  return OkStatus();
}

}  // namespace rekindle::cuda
