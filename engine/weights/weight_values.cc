#include "engine/weights/weight_values.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <vector>

#include "engine/tensor_elements.h"

namespace rekindle {
namespace {

// An E4M3 code has a sign, four bits of exponent with a bias of 7, and three bits of mantissa.
constexpr std::array<float, 256> kE4m3Values = [] {
  std::array<float, 256> values{};
  for (int code = 0; code < 128; ++code) {
    const int exponent = code >> 3;
    const int steps = exponent == 0 ? code : (8 + (code & 7)) << (exponent - 1);
    values[code] = static_cast<float>(steps) * 0x1p-9F;
    values[code + 128] = -values[code];
  }
  return values;
}();

float ScaleAt(WeightFormat format, const WeightData& data, int64_t index) {
  if (format != WeightFormat::kMxfp4) return ReadFloat(data.type, data.scales.data(), index);
  return std::ldexp(1.0F, std::to_integer<int>(data.scales[index]) - 127);
}

bool HasFiniteScales(WeightFormat format, const WeightData& data) {
  if (format == WeightFormat::kMxfp4) return std::ranges::count(data.scales, std::byte{255}) == 0;
  return AreFinite(data.type, data.scales);
}

int64_t InputOrderSize(const Weight& weight) {
  return weight.encoding.reorders_inputs ? int64_t{weight.matrices()} * weight.columns : 0;
}

bool IsPermutation(std::span<const int32_t> order) {
  std::vector<bool> seen(order.size());
  for (const int32_t input : order) {
    if (input < 0 || input >= std::ssize(order) || seen[input]) return false;
    seen[input] = true;
  }
  return true;
}

template <typename T>
void ResizeWithoutCopy(std::vector<T>& array, int64_t size) {
  if (std::ssize(array) == size) return;
  array = std::vector<T>();  // This frees the old memory before the new is allocated.
  array.resize(size);
}

}  // namespace

// The NaNs are the codes whose low seven bits are all set. Only those carry into the sign when one
// is added, so eight codes are tested at a time.
bool HasNanCode(std::span<const std::byte> codes) {
  uint64_t carries = 0;
  for (int64_t word = 0; word < std::ssize(codes) / 8; ++word) {
    carries |=
        (ReadUnaligned<uint64_t>(codes.data(), word) & 0x7f7f7f7f7f7f7f7fU) + 0x0101010101010101U;
  }
  return (carries & 0x8080808080808080U) != 0;
}

float FloatFromE4m3(uint8_t code) { return kE4m3Values[code]; }

float FloatFromE2m1(uint8_t code) {
  static constexpr std::array<float, 8> kMagnitudes = {0, 0.5, 1, 1.5, 2, 3, 4, 6};
  return (code & 8) != 0 ? -kMagnitudes[code & 7] : kMagnitudes[code & 7];
}

RowBytes RowBytesOf(const Weight& weight, ElementType type) {
  const int64_t columns = weight.columns;
  switch (weight.encoding.format) {
    case WeightFormat::kFloat:
      return {columns * ElementBytes(type)};
    case WeightFormat::kMxfp4:
      return {columns / 2, weight.groups()};
    case WeightFormat::kInt4:
      return {columns / 2, weight.groups() * ElementBytes(type),
              weight.encoding.has_zeros ? weight.groups() : 0};
    default:
      return {columns, weight.groups() * ElementBytes(type)};
  }
}

void ResizeWeightData(const Weight& weight, ElementType type, WeightData& data) {
  const RowBytes row = RowBytesOf(weight, type);
  data.type = type;
  ResizeWithoutCopy(data.values, weight.total_rows() * row.values);
  ResizeWithoutCopy(data.scales, weight.total_rows() * row.scales);
  ResizeWithoutCopy(data.zeros, weight.total_rows() * row.zeros);
  ResizeWithoutCopy(data.input_order, InputOrderSize(weight));
}

bool AreFinite(ElementType type, std::span<const std::byte> numbers) {
  // Adding one to an exponent of all ones carries into the sign bit. This checks eight bytes at a
  // time, because every weight of a model passes through here.
  const bool is_wide = type == ElementType::kF32;
  const uint64_t lanes = is_wide ? 0x0001000000010000 : 0x0001000100010001;
  const uint64_t signs = lanes * 0x8000;
  const uint64_t ones = lanes * (type == ElementType::kF16 ? 0x0400 : 0x0080);
  uint64_t carries = 0;
  size_t at = 0;
  for (; at + sizeof carries <= numbers.size(); at += sizeof carries) {
    carries |= (ReadUnaligned<uint64_t>(&numbers[at]) & ~signs) + ones;
  }
  for (; at < numbers.size(); at += ElementBytes(type)) {
    if (!std::isfinite(ReadFloat(type, &numbers[at], 0))) return false;
  }
  return (carries & signs) == 0;
}

Status CheckEncoding(const Weight& weight) {
  const Encoding& encoding = weight.encoding;
  if (encoding == Encoding{}) return OkStatus();
  const std::string_view format = FormatName(encoding.format);
  const int group = encoding.group_columns;
  if (encoding.format == WeightFormat::kFloat || weight.role == WeightRole::kVector ||
      (encoding.has_zeros && encoding.format != WeightFormat::kInt4) ||
      (encoding.reorders_inputs && encoding.format != WeightFormat::kInt4 &&
       encoding.format != WeightFormat::kInt8) ||
      (encoding.format == WeightFormat::kMxfp4 && group != 32)) {
    return InvalidArgument("{} cannot have this kind of {} encoding", weight.name(), format);
  }
  if (group <= 0 || group > weight.columns ||
      (weight.columns % group != 0 && encoding.format != WeightFormat::kFp8)) {
    return InvalidArgument("{} has {} columns, which the {} group size of {} does not divide",
                           weight.name(), weight.columns, format, group);
  }
  if (weight.columns % kPackedColumnMultiple != 0 || group % kPackedColumnMultiple != 0) {
    return Unimplemented("{} has {} columns in groups of {}, but {} needs multiples of {}",
                         weight.name(), weight.columns, group, format, kPackedColumnMultiple);
  }
  return OkStatus();
}

Status CheckWeightData(const Weight& weight, const WeightData& data) {
  using enum WeightFormat;
  RETURN_IF_ERROR(CheckEncoding(weight));
  const WeightFormat format = weight.encoding.format;
  if (format != kFloat && format != kMxfp4 &&
      (format == kFp8) != (data.type == ElementType::kF32)) {
    return InvalidArgument("{} has scales of the wrong type for {}", weight.name(),
                           FormatName(format));
  }
  const RowBytes row = RowBytesOf(weight, data.type);
  if (std::ssize(data.values) != weight.total_rows() * row.values ||
      std::ssize(data.scales) != weight.total_rows() * row.scales ||
      std::ssize(data.zeros) != weight.total_rows() * row.zeros ||
      std::ssize(data.input_order) != InputOrderSize(weight)) {
    return InvalidArgument("{} has data of the wrong size for its shape", weight.name());
  }
  if (format == kFp8 && HasNanCode(data.values)) {
    return DataLoss("{} has an FP8 value that is NaN", weight.name());
  }
  if (!HasFiniteScales(format, data)) {
    return DataLoss("{} has a scale that is not finite", weight.name());
  }
  if (std::ranges::any_of(data.zeros, [](uint8_t zero) { return zero > 15; })) {
    return DataLoss("{} has a zero point above 15", weight.name());
  }
  for (std::span rest(data.input_order); !rest.empty(); rest = rest.subspan(weight.columns)) {
    if (!IsPermutation(rest.first(weight.columns))) {
      return DataLoss("{} has an input order that does not name each input once", weight.name());
    }
  }
  return OkStatus();
}

void DecodeRow(const Weight& weight, const WeightData& data, int64_t row, std::span<float> out) {
  const Encoding& encoding = weight.encoding;
  const std::byte* values = data.values.data() + row * RowBytesOf(weight, data.type).values;
  if (encoding.format == WeightFormat::kFloat) {
    for (int column = 0; column < weight.columns; ++column) {
      out[column] = ReadFloat(data.type, values, column);
    }
    return;
  }
  const auto code_value = [&](int column, int zero) {
    if (encoding.format == WeightFormat::kFp8) {
      return FloatFromE4m3(std::to_integer<uint8_t>(values[column]));
    }
    if (encoding.format == WeightFormat::kInt8) {
      return static_cast<float>(ReadUnaligned<int8_t>(values, column));
    }
    const uint8_t code = std::to_integer<uint8_t>(values[column / 2]) >> (column % 2 * 4) & 15;
    return encoding.format == WeightFormat::kMxfp4 ? FloatFromE2m1(code)
                                                   : static_cast<float>(code - zero);
  };
  const int64_t order_start = row / weight.rows * weight.columns;
  int64_t group = row * weight.groups();
  for (int first = 0; first < weight.columns; first += encoding.group_columns, ++group) {
    const float scale = ScaleAt(encoding.format, data, group);
    const int zero = encoding.has_zeros ? data.zeros[group] : kInt4Midpoint;
    const int end = std::min(first + encoding.group_columns, weight.columns);
    for (int column = first; column < end; ++column) {
      const int input = encoding.reorders_inputs ? data.input_order[order_start + column] : column;
      out[input] = code_value(column, zero) * scale;
    }
  }
}

}  // namespace rekindle
