#include <fmt/format.h>

#include <algorithm>
#include <numeric>

#include "engine/tensor_elements.h"
#include "engine/weights/formats/weight_names.h"
#include "engine/weights/readers/stored_matrix.h"
#include "engine/weights/weight_values.h"

namespace rekindle {
namespace {

int64_t PiecesOf(int64_t count, int64_t piece) { return (count + piece - 1) / piece; }

StatusOr<std::vector<int64_t>> ReadIntegers(const TensorSlice& tensor) {
  ASSIGN_OR_RETURN(const std::vector<std::byte> bytes, tensor.Read());
  const bool is_wide = tensor.type() == "I64";
  std::vector<int64_t> numbers(bytes.size() / (is_wide ? 8 : 4));
  for (int64_t index = 0; index < std::ssize(numbers); ++index) {
    numbers[index] = is_wide ? ReadUnaligned<int64_t>(bytes.data(), index)
                             : ReadUnaligned<int32_t>(bytes.data(), index);
  }
  return numbers;
}

// Takes the tensors of one quantised matrix. engine/weights/formats/scheme.h lists them.
class MatrixFinder {
 public:
  MatrixFinder(StoredMatrix& matrix, const Scheme& scheme, ExpertSlice slice, TensorTable& table)
      : matrix_(matrix), scheme_(scheme), slice_(slice), table_(table) {}

  Status Find() {
    switch (scheme_.packing) {
      case Packing::kBytes:
        return FindBytes();
      case Packing::kRows:
        return FindRows();
      case Packing::kBlocks:
        RETURN_IF_ERROR(Take(matrix_.values, name_ + "_blocks", {"U8"}, {rows_, groups_, 16}));
        return Take(matrix_.scales, name_ + "_scales", {"U8"}, {rows_, groups_});
      default:
        return FindColumns();
    }
  }

 private:
  Status Take(TensorSlice& into, const std::string& name,
              std::initializer_list<std::string_view> types, std::vector<int64_t> shape) {
    ASSIGN_OR_RETURN(into, table_.Take(name, types, std::move(shape), slice_));
    return OkStatus();
  }

  int64_t Words(int64_t codes) const { return PiecesOf(codes * scheme_.bits(), 32); }

  // Takes scales that are [row blocks][groups]. Tools differ in the dimensions of size 1.
  Status TakeScaleGrid(const std::string& name) {
    const int64_t blocks = scheme_.block_rows == 0 ? 1 : PiecesOf(rows_, scheme_.block_rows);
    std::vector<int64_t> shape = {blocks, groups_};
    if (const StoredTensor* tensor = table_.Find(name)) {
      const int64_t rank = std::ssize(tensor->shape) - (slice_.experts > 0 ? 1 : 0);
      if (rank == 4) shape = {blocks, 1, groups_, 1};
      if (rank == 1 && scheme_.group_columns == 0) shape = {blocks};
      if (rank == 0 && scheme_.block_rows == 0) shape = {};
    }
    if (scheme_.format == WeightFormat::kFp8) {
      return Take(matrix_.scales, name, {"F32", "BF16", "F16", "F8_E8M0"}, shape);
    }
    return Take(matrix_.scales, name, {"BF16", "F16", "F32"}, shape);
  }

  Status FindBytes() {
    RETURN_IF_ERROR(Take(matrix_.values, name_,
                         {scheme_.format == WeightFormat::kFp8 ? "F8_E4M3" : "I8"},
                         {rows_, columns_}));
    const std::string usual = name_ + (scheme_.has_inverse_name ? "_scale_inv" : "_scale");
    const std::string other = name_ + (scheme_.has_inverse_name ? "_scale" : "_scale_inv");
    const bool has_other = table_.Find(usual) == nullptr && table_.Find(other) != nullptr;
    RETURN_IF_ERROR(TakeScaleGrid(has_other ? other : usual));
    return FindInputOrder(name_ + "_g_idx");
  }

  Status FindRows() {
    if (scheme_.format == WeightFormat::kMxfp4) {
      RETURN_IF_ERROR(Take(matrix_.values, name_ + "_packed", {"U8"}, {rows_, columns_ / 2}));
      return Take(matrix_.scales, name_ + "_scale", {"U8"}, {rows_, groups_});
    }
    RETURN_IF_ERROR(Take(matrix_.values, name_ + "_packed", {"I32"}, {rows_, Words(columns_)}));
    RETURN_IF_ERROR(TakeScaleGrid(name_ + "_scale"));
    RETURN_IF_ERROR(CheckStatedShape(name_ + "_shape"));
    if (scheme_.has_zeros) {
      // Older versions store a signed byte for each zero point.
      const StoredTensor* zeros = table_.Find(name_ + "_zero_point");
      const bool has_bytes = zeros != nullptr && zeros->type == "I8";
      RETURN_IF_ERROR(Take(matrix_.zeros, name_ + "_zero_point", {"I32", "I8"},
                           {has_bytes ? rows_ : Words(rows_), groups_}));
    }
    return FindInputOrder(name_ + "_g_idx");
  }

  Status FindColumns() {
    const std::string module = ModuleOf(name_);
    const bool is_awq = scheme_.packing == Packing::kAwq;
    if (is_awq && rows_ % 8 != 0) {
      return InvalidArgument("{} has {} rows, but AWQ packs them in eights", name_, rows_);
    }
    RETURN_IF_ERROR(Take(matrix_.values, module + ".qweight", {"I32"},
                         {is_awq ? columns_ : Words(columns_), is_awq ? Words(rows_) : rows_}));
    RETURN_IF_ERROR(
        Take(matrix_.scales, module + ".scales", {"BF16", "F16", "F32"}, {groups_, rows_}));
    RETURN_IF_ERROR(Take(matrix_.zeros, module + ".qzeros", {"I32"}, {groups_, Words(rows_)}));
    return is_awq ? OkStatus() : FindInputOrder(module + ".g_idx");
  }

  // The shape before packing adds nothing to the config, but must not contradict it.
  Status CheckStatedShape(const std::string& name) {
    if (table_.Find(name) == nullptr) return OkStatus();
    std::vector<int64_t> shape = {rows_, columns_};
    if (slice_.experts > 0) shape.insert(shape.begin(), slice_.experts);
    ASSIGN_OR_RETURN(const TensorSlice tensor,
                     table_.Take(name, {"I64", "I32"}, {std::ssize(shape)}));
    ASSIGN_OR_RETURN(const std::vector<int64_t> stated, ReadIntegers(tensor));
    if (stated == shape) return OkStatus();
    return InvalidArgument("{} holds [{}], but config.json implies [{}]", tensor.where(),
                           fmt::join(stated, ", "), fmt::join(shape, ", "));
  }

  // The tensor gives each input's group. Sorting the inputs by it makes each group contiguous.
  Status FindInputOrder(const std::string& name) {
    if (!scheme_.reorders_inputs && table_.Find(name) == nullptr) return OkStatus();
    TensorSlice tensor;
    RETURN_IF_ERROR(Take(tensor, name, {"I32", "I64"}, {columns_}));
    ASSIGN_OR_RETURN(const std::vector<int64_t> group_of, ReadIntegers(tensor));
    // compressed-tensors fills the tensor with -1 until it has chosen an order.
    if (scheme_.packing != Packing::kGptq && std::ranges::count(group_of, -1) == columns_) {
      return OkStatus();
    }
    const int size = matrix_.weight.encoding.group_columns;
    std::vector<int32_t> order(columns_);
    std::vector<int> members(groups_);
    for (int input = 0; input < columns_; ++input) {
      const int64_t group = group_of[input];
      if (group < 0 || group >= groups_ ||
          members[group] == std::min<int64_t>(size, columns_ - group * size)) {
        return DataLoss("{} puts input {} into group {}, but there are {} groups of {} inputs",
                        tensor.where(), input, group, groups_, size);
      }
      order[group * size + members[group]++] = input;
    }
    if (std::ranges::is_sorted(order)) return OkStatus();
    matrix_.weight.encoding.reorders_inputs = true;
    matrix_.input_order = std::move(order);
    return OkStatus();
  }

  StoredMatrix& matrix_;
  const Scheme& scheme_;
  const ExpertSlice slice_;
  TensorTable& table_;
  const std::string name_ = matrix_.weight.name();
  const int64_t rows_ = matrix_.weight.rows;
  const int64_t columns_ = matrix_.weight.columns;
  const int64_t groups_ = matrix_.weight.groups();
};

// Returns the shape that a tensor of plain floats must have. A vector may also be a linear layer
// with one output, or the [channels][1][taps] of a convolution.
std::vector<int64_t> PlainShape(const Weight& weight, const StoredTensor* tensor) {
  const int64_t size = weight.columns;
  if (weight.role != WeightRole::kVector) {
    if (weight.parts.front().is_transposed) return {size, weight.rows};
    return {weight.rows, size};
  }
  if (tensor == nullptr) return {size};
  if (tensor->shape == std::vector<int64_t>{1, size}) return tensor->shape;
  const int64_t taps = tensor->shape.size() == 3 ? tensor->shape.back() : 0;
  if (taps > 0 && size % taps == 0) return {size / taps, 1, taps};
  return {size};
}

}  // namespace

bool HasMatrix(const TensorTable& table, const std::string& name) {
  return table.Find(name) != nullptr || table.Find(name + "_packed") != nullptr ||
         table.Find(name + "_blocks") != nullptr ||
         table.Find(ModuleOf(name) + ".qweight") != nullptr;
}

StatusOr<StoredMatrix> FindMatrix(Weight weight, const std::optional<Scheme>& scheme,
                                  ExpertSlice slice, TensorTable& table) {
  StoredMatrix matrix = {std::move(weight), scheme};
  const std::string& name = matrix.weight.name();
  if (!scheme) {
    const std::vector<int64_t> shape =
        PlainShape(matrix.weight, slice.experts > 0 ? nullptr : table.Find(name));
    ASSIGN_OR_RETURN(matrix.values, table.Take(name, {"BF16", "F16", "F32"}, shape, slice));
    matrix.type = FloatTypeOf(matrix.values);
    return matrix;
  }
  RETURN_IF_ERROR(CheckSchemeFits(matrix.part(), *scheme));
  matrix.weight.encoding = scheme->EncodingFor(matrix.weight.columns);
  RETURN_IF_ERROR(CheckEncoding(matrix.weight));
  RETURN_IF_ERROR(MatrixFinder(matrix, *scheme, slice, table).Find());
  if (scheme->format == WeightFormat::kFp8) {
    matrix.type = ElementType::kF32;
  } else if (scheme->format != WeightFormat::kMxfp4 && matrix.scales.type() != "BF16") {
    matrix.type = ElementType::kF16;  // F32 scales are rounded to this, the finer 16-bit type.
  }
  return matrix;
}

}  // namespace rekindle
