#include "engine/program/weight.h"

#include <array>
#include <cstddef>

namespace rekindle {

std::string_view FormatName(WeightFormat format) {
  return std::array{"16-bit", "FP8", "INT8", "INT4", "MXFP4"}[static_cast<size_t>(format)];
}

int64_t WeightBytes(const Weight& weight) {
  const Encoding& encoding = weight.encoding;
  if (encoding.format == WeightFormat::kFloat) return (weight.precise ? 4 : 2) * weight.elements();
  const int64_t groups = weight.total_rows() * weight.groups();
  const int64_t order_bytes =
      encoding.reorders_inputs ? int64_t{4} * weight.matrices() * weight.columns : 0;
  switch (encoding.format) {
    case WeightFormat::kFp8:
      return weight.elements() + 4 * groups;
    case WeightFormat::kInt8:
      return weight.elements() + 2 * groups + order_bytes;
    case WeightFormat::kInt4:
      return weight.elements() / 2 + (encoding.has_zeros ? 3 : 2) * groups + order_bytes;
    default:
      return weight.elements() / 2 + groups;
  }
}

}  // namespace rekindle
