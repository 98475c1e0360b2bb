// Describes a model's weights without holding them.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace rekindle {

// How one element of a weight is stored. In every format but kFloat, a row is cut into groups of
// consecutive columns, and an element's value is that of its code times its group's scale.
enum class WeightFormat : uint8_t {
  kFloat,  // BF16, F16 or F32, as the checkpoint has it.
  kFp8,    // A code is a finite E4M3 number.
  kInt8,   // A code is a signed byte.
  kInt4,   // A code is 0 to 15, and stands for itself minus its group's zero point.
  kMxfp4,  // A code is an E2M1 number. A group has 32 columns, and its scale is a power of two.
};

// The columns of a packed matrix, and those of each of its groups, are multiples of this.
inline constexpr int kPackedColumnMultiple = 32;
// The zero point of every group of a kInt4 matrix that stores none.
inline constexpr int kInt4Midpoint = 8;

// The form in which a weight stays in memory. Every checkpoint format is read into one of these.
struct Encoding {
  WeightFormat format = WeightFormat::kFloat;
  // The columns that share a scale, which is at most a whole row. It divides the number of columns,
  // except that the last group of a kFp8 row may be shorter. It is 0 for kFloat.
  int group_columns = 0;
  bool has_zeros = false;  // Only for kInt4: each group stores its zero point.
  // Only for kInt4 and kInt8: the columns are stored in another order than the inputs', as GPTQ
  // leaves them when it quantises in order of activation. Each expert has its own order.
  bool reorders_inputs = false;

  bool operator==(const Encoding&) const = default;
};

// What a weight is used for, which decides how a device lays it out and how it may be quantised.
enum class WeightRole : uint8_t {
  kVector,     // A norm's scale, a bias or the like. It has one row, and is always kFloat.
  kEmbedding,  // The table that Embed reads. A Linear may also read it, to make the logits.
  kLogits,     // The matrix of a Linear that makes the logits.
  kRouter,     // The matrix of a Linear that makes kScores.
  kMatrix,     // Any other matrix of a Linear, and the `down` of Experts.
  kGateUp,     // The first half of the rows is a gate, and the second half is what it gates.
};

// Stands for an expert's number in the name of a tensor.
inline constexpr std::string_view kExpertPlaceholder = "{expert}";

// A tensor of an unquantised checkpoint, under the name that the transformers library gives it.
// For a weight with experts, there is one such tensor for each expert if the name contains
// kExpertPlaceholder, and otherwise one tensor whose first dimension is the expert.
struct WeightPart {
  std::string name;
  int size = 0;  // The rows that it adds to a matrix, or the elements that it adds to a vector.
  // If this is not 0, the tensor has twice `size` rows or elements, in runs of this many, and the
  // part is every other run. It begins with run `first_run`, which is 0 or 1.
  int run_size = 0;
  int first_run = 0;
  bool is_transposed = false;  // Unless it is quantised, the tensor is [columns][rows].
};

// A vector, a matrix of [rows][columns], or one such matrix for each expert. A matrix has one row
// for each output and one column for each input.
struct Weight {
  WeightRole role = WeightRole::kMatrix;
  int experts = 0;  // It is 0 for a weight that does not belong to experts.
  int rows = 0;
  int columns = 0;
  Encoding encoding{};
  std::vector<WeightPart> parts{};  // They are laid end to end, in this order.
  // If this is not empty, a checkpoint may instead hold the whole weight as one tensor under this
  // name. Its shape is [experts][rows][columns], or [rows][columns] without experts.
  std::string fused_name{};
  // Only for kVector: a device keeps it in FP32, where it might otherwise round it to 16 bits.
  bool precise = false;

  int matrices() const { return experts == 0 ? 1 : experts; }
  int64_t total_rows() const { return int64_t{matrices()} * rows; }
  int64_t elements() const { return total_rows() * columns; }
  // The number of groups in one row of a packed matrix.
  int groups() const { return (columns + encoding.group_columns - 1) / encoding.group_columns; }
  // The name that messages use.
  const std::string& name() const { return parts.front().name; }
};

// Returns a format's name for people, such as "INT4".
std::string_view FormatName(WeightFormat format);

// Returns the memory that a weight takes, counting 16 bits for an element of kFloat unless it is
// precise.
int64_t WeightBytes(const Weight& weight);

}  // namespace rekindle
