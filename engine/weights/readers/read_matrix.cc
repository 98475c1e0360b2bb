#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>

#include "engine/tensor_elements.h"
#include "engine/weights/readers/stored_matrix.h"
#include "engine/weights/weight_values.h"

namespace rekindle {
namespace {

// The row, among eight, that each code of an AWQ word belongs to, and the inverse of that.
constexpr std::array<int, 8> kAwqRowOfCode = {0, 2, 4, 6, 1, 3, 5, 7};
constexpr std::array<int, 8> kAwqCodeOfRow = {0, 4, 1, 5, 2, 6, 3, 7};

// The side of the squares in which matrices are transposed. A square's row fills a cache line.
constexpr int64_t kSquareWords = 16;

int CodeAt(const std::byte* codes, int64_t index, int bits) {
  if (bits == 8) return std::to_integer<int>(codes[index]);
  return std::to_integer<int>(codes[index / 2]) >> (index % 2 * 4) & 15;
}

// Transposes eight words of eight codes, by swapping ever smaller corners.
void TransposeCodes(std::array<uint32_t, 8>& words) {
  const auto swap_corners = [&](int distance, uint32_t mask) {
    for (int upper = 0; upper < 8; ++upper) {
      if ((upper & distance) != 0) continue;
      const uint32_t change = (words[upper] >> (4 * distance) ^ words[upper + distance]) & mask;
      words[upper + distance] ^= change;
      words[upper] ^= change << (4 * distance);
    }
  };
  swap_corners(4, 0x0000ffff);
  swap_corners(2, 0x00ff00ff);
  swap_corners(1, 0x0f0f0f0f);
}

// Turns AWQ's [K][N / 8] words into GPTQ's [K / 8][N]. Eight rows of the one fill a row of the
// other.
void RepackAwqAsGptq(int64_t rows, std::vector<uint32_t>& words) {
  std::vector<uint32_t> band(rows);
  for (auto start = words.begin(); start != words.end(); start += rows) {
    for (int64_t word = 0; word < rows / 8; ++word) {
      std::array<uint32_t, 8> square{};
      for (int column = 0; column < 8; ++column) square[column] = start[column * (rows / 8) + word];
      TransposeCodes(square);
      for (int code = 0; code < 8; ++code) band[word * 8 + kAwqRowOfCode[code]] = square[code];
    }
    std::ranges::copy(band, start);
  }
}

// Writes `in`, which is [columns][rows], to `out` as [rows][columns].
template <typename Element>
void TransposeInto(std::span<const Element> in, int64_t rows, std::byte* out) {
  const int64_t columns = std::ssize(in) / rows;
  for (int64_t top = 0; top < rows; top += kSquareWords) {
    for (int64_t left = 0; left < columns; left += kSquareWords) {
      for (int64_t row = top; row < std::min(top + kSquareWords, rows); ++row) {
        for (int64_t column = left; column < std::min(left + kSquareWords, columns); ++column) {
          std::memcpy(out + sizeof(Element) * (row * columns + column), &in[column * rows + row],
                      sizeof(Element));
        }
      }
    }
  }
}

template <typename Element>
Status ReadTransposed(const StoredMatrix& matrix, std::byte* out) {
  std::vector<Element> elements(matrix.weight.elements());
  RETURN_IF_ERROR(matrix.values.ReadInto(std::as_writable_bytes(std::span(elements))));
  TransposeInto<Element>(elements, matrix.weight.rows, out);
  return OkStatus();
}

Status ReadFloats(const StoredMatrix& matrix, WeightData& data) {
  if (!matrix.part().is_transposed) return matrix.values.ReadInto(data.values);
  return matrix.type == ElementType::kF32 ? ReadTransposed<uint32_t>(matrix, data.values.data())
                                          : ReadTransposed<uint16_t>(matrix, data.values.data());
}

Status ReadCodesByColumn(const StoredMatrix& matrix, const Scheme& scheme, std::byte* out) {
  std::vector<uint32_t> words(matrix.values.size_bytes / 4);
  RETURN_IF_ERROR(matrix.values.ReadInto(std::as_writable_bytes(std::span(words))));
  if (scheme.packing == Packing::kAwq) RepackAwqAsGptq(matrix.weight.rows, words);
  TransposeInto<uint32_t>(words, matrix.weight.rows, out);
  return OkStatus();
}

void ReorderCodes(std::span<const int32_t> order, int bits, std::span<std::byte> codes) {
  std::vector<std::byte> before(order.size() * bits / 8);
  for (; !codes.empty(); codes = codes.subspan(before.size())) {
    std::ranges::copy(codes.first(before.size()), before.begin());
    for (size_t at = 0; at < before.size(); ++at) {
      codes[at] = bits == 8
                      ? before[order[at]]
                      : static_cast<std::byte>(CodeAt(before.data(), order[2 * at], 4) |
                                               CodeAt(before.data(), order[2 * at + 1], 4) << 4);
    }
  }
}

bool IsByColumn(const Scheme& scheme) {
  return scheme.packing == Packing::kAwq || scheme.packing == Packing::kGptq;
}

Status ReadCodes(const StoredMatrix& matrix, const Scheme& scheme, WeightData& data) {
  RETURN_IF_ERROR(IsByColumn(scheme) ? ReadCodesByColumn(matrix, scheme, data.values.data())
                                     : matrix.values.ReadInto(data.values));
  if (scheme.format == WeightFormat::kInt8 && scheme.packing != Packing::kBytes) {
    for (std::byte& code : data.values) code ^= std::byte{0x80};  // These codes are 128 too high.
  }
  if (scheme.format == WeightFormat::kFp8 && HasNanCode(data.values)) {
    return DataLoss("{} has a value that is NaN", matrix.values.where());
  }
  if (!matrix.input_order.empty()) ReorderCodes(matrix.input_order, scheme.bits(), data.values);
  data.input_order = matrix.input_order;
  return OkStatus();
}

Status ReadScales(const StoredMatrix& matrix, const Scheme& scheme, WeightData& data) {
  const TensorSlice& tensor = matrix.scales;
  const auto not_finite = [&] {
    return DataLoss("{} has a scale that is not finite", tensor.where());
  };
  ASSIGN_OR_RETURN(std::vector<std::byte> stored, tensor.Read());
  const bool has_exponents = scheme.format == WeightFormat::kMxfp4 || tensor.type() == "F8_E8M0";
  if (has_exponents && std::ranges::count(stored, std::byte{255}) > 0) return not_finite();
  if (scheme.format == WeightFormat::kMxfp4) {
    data.scales = std::move(stored);
    return OkStatus();
  }
  const ElementType type = has_exponents ? ElementType::kF32 : FloatTypeOf(tensor);
  const int64_t rows = matrix.weight.rows;
  const int64_t groups = matrix.weight.groups();
  for (int64_t row = 0; row < rows; ++row) {
    const int64_t block = scheme.block_rows == 0 ? 0 : row / scheme.block_rows;
    for (int64_t group = 0; group < groups; ++group) {
      const int64_t from = IsByColumn(scheme) ? group * rows + row : block * groups + group;
      const float scale = has_exponents ? std::ldexp(1.0F, std::to_integer<int>(stored[from]) - 127)
                                        : ReadFloat(type, stored.data(), from);
      // The check follows the rounding, which may overflow.
      const int64_t to = row * groups + group;
      WriteFloat(data.type, data.scales.data(), to, scale);
      if (!std::isfinite(ReadFloat(data.type, data.scales.data(), to))) return not_finite();
    }
  }
  return OkStatus();
}

// AWQ and GPTQ store zero points even if they are all the midpoint, and then they must be.
Status ReadZeros(const StoredMatrix& matrix, const Scheme& scheme, WeightData& data) {
  ASSIGN_OR_RETURN(std::vector<std::byte> stored, matrix.zeros.Read());
  const int bits = scheme.bits();
  if (scheme.zero_offset != 0) {
    // GPTQModel subtracts from all the zero points of a word at once, so one that is 0 borrows from
    // the next. Adding to the whole word undoes that.
    const uint32_t offsets = scheme.zero_offset * (bits == 4 ? 0x11111111U : 0x01010101U);
    for (size_t at = 0; at < stored.size(); at += sizeof offsets) {
      const uint32_t word = ReadUnaligned<uint32_t>(&stored[at]) + offsets;
      std::memcpy(&stored[at], &word, sizeof word);
    }
  }
  const int midpoint = 1 << (bits - 1);
  const int64_t groups = matrix.weight.groups();
  const int64_t padded_rows = std::ssize(stored) * 8 / bits / groups;
  const bool has_bytes = matrix.zeros.type() == "I8";
  const auto zero_at = [&](int64_t row, int64_t group) {
    if (has_bytes) return ReadUnaligned<int8_t>(stored.data(), row * groups + group) + midpoint;
    int64_t index = group * padded_rows + row;
    if (scheme.packing == Packing::kAwq) index += kAwqCodeOfRow[row % 8] - row % 8;
    if (scheme.packing == Packing::kRows) index = (row / 8 * groups + group) * 8 + row % 8;
    return CodeAt(stored.data(), index, bits);
  };
  for (int64_t row = 0; row < matrix.weight.rows; ++row) {
    for (int64_t group = 0; group < groups; ++group) {
      const int zero = zero_at(row, group);
      if (scheme.has_zeros ? zero < 0 || zero > 15 : zero != midpoint) {
        return DataLoss("{} has the zero point {}, but config.json implies {}",
                        matrix.zeros.where(), zero,
                        scheme.has_zeros ? "one of 4 bits" : fmt::format("{}", midpoint));
      }
      if (scheme.has_zeros) data.zeros[row * groups + group] = static_cast<uint8_t>(zero);
    }
  }
  return OkStatus();
}

}  // namespace

Status ReadMatrix(const StoredMatrix& matrix, WeightData& data) {
  ResizeWeightData(matrix.weight, matrix.type, data);
  if (!matrix.scheme) return ReadFloats(matrix, data);
  RETURN_IF_ERROR(ReadCodes(matrix, *matrix.scheme, data));
  RETURN_IF_ERROR(ReadScales(matrix, *matrix.scheme, data));
  return matrix.zeros ? ReadZeros(matrix, *matrix.scheme, data) : OkStatus();
}

}  // namespace rekindle
