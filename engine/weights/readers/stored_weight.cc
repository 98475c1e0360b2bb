#include "engine/weights/readers/stored_weight.h"

#include <algorithm>
#include <numeric>

#include "engine/tensor_elements.h"
#include "engine/weights/formats/checkpoint_format.h"
#include "engine/weights/formats/weight_names.h"
#include "engine/weights/readers/join_rows.h"
#include "engine/weights/weight_values.h"

namespace rekindle {
namespace {

constexpr const char* kLogitsTensor = "lm_head.weight";

// Returns the type for the joined weight. Plain parts keep their exact values. Quantised parts that
// must become floats get 16 bits, as they do in transformers.
ElementType JoinTypes(const Weight& joined, std::span<const StoredMatrix> parts) {
  if (joined.role == WeightRole::kRouter && parts.front().scheme) return ElementType::kF32;
  std::optional<ElementType> plain;
  for (const StoredMatrix& part : parts) {
    if (!part.scheme)
      plain = plain.value_or(part.type) == part.type ? part.type : ElementType::kF32;
  }
  if (plain) return *plain;
  if (joined.encoding.format == WeightFormat::kFp8) return ElementType::kF32;
  const bool has_f16 = std::ranges::count(parts, ElementType::kF16, &StoredMatrix::type) > 0;
  return has_f16 ? ElementType::kF16 : ElementType::kBf16;
}

// Returns the tensor that holds `part` of one expert of `weight`, as StoredMatrix describes it.
Weight TensorOf(const Weight& weight, WeightPart part, int expert) {
  const int size = part.run_size == 0 ? part.size : 2 * part.size;
  const bool is_vector = weight.role == WeightRole::kVector;
  part.name = NameForExpert(part.name, expert);
  return {.role = weight.role,
          .rows = is_vector ? 1 : size,
          .columns = is_vector ? size : weight.columns,
          .parts = {std::move(part)}};
}

// In blocks of MXFP4, a gate's rows alternate with those that it gates in every family.
void SeparateAlternatingRows(StoredWeight& found) {
  if (found.weight.role != WeightRole::kGateUp) return;
  for (StoredMatrix& matrix : std::exchange(found.parts, {})) {
    WeightPart& part = matrix.weight.parts.front();
    if (part.size == found.weight.rows && matrix.scheme &&
        matrix.scheme->packing == Packing::kBlocks) {
      part = {.name = part.name, .size = part.size / 2, .run_size = 1};
      found.parts.push_back(matrix);
      part.first_run = 1;
    }
    found.parts.push_back(std::move(matrix));
  }
}

BodyName BodyInCheckpoint(const Program& program, const TensorTable& table) {
  const BodyName body(program);
  const bool is_renamed = !table.HasPrefix(body.prefix() + "layers.") &&
                          table.HasPrefix(body.InMemory().prefix() + "layers.");
  return is_renamed ? body.InMemory() : body;
}

class WeightFinder {
 public:
  WeightFinder(const Program& program, const CheckpointFormat* format, TensorTable& table)
      : format_(format),
        table_(table),
        body_(BodyInCheckpoint(program, table)),
        body_in_rules_(format == nullptr ? body_ : format->BodyInRules(program)) {}

  const BodyName& body() const { return body_; }

  StatusOr<StoredWeight> Find(const Weight& weight) {
    const std::vector<TensorNames> namings = NamingsOf(weight, body_);
    const std::vector<TensorNames> in_rules = NamingsOf(weight, body_in_rules_);
    const auto stored = std::ranges::find_if(namings, [&](const TensorNames& naming) {
      return table_.HasPrefix(ModuleOf(NameForExpert(naming.front().name, 0)));
    });
    const TensorNames& parts = stored == namings.end() ? namings.front() : *stored;

    StoredWeight found = {weight};
    std::vector<Encoding> encodings;
    bool parts_share_orders = true;
    for (int expert = 0; expert < weight.matrices(); ++expert) {
      for (size_t index = 0; index < parts.size(); ++index) {
        Weight tensor = TensorOf(weight, parts[index], expert);
        ASSIGN_OR_RETURN(const std::optional<Scheme> scheme,
                         SchemeOf(weight, tensor.name(), ModuleNames(in_rules, index, expert)));
        const ExpertSlice slice = tensor.name() == parts[index].name
                                      ? ExpertSlice{weight.experts, expert}
                                      : ExpertSlice{};
        ASSIGN_OR_RETURN(StoredMatrix matrix, FindMatrix(std::move(tensor), scheme, slice, table_));
        encodings.push_back(matrix.weight.encoding);
        found.parts.push_back(std::move(matrix));
        parts_share_orders &=
            found.parts.back().input_order == found.parts[expert * parts.size()].input_order;
      }
    }
    found.weight.encoding = parts_share_orders ? JoinEncodings(weight, encodings) : Encoding{};
    found.type = JoinTypes(found.weight, found.parts);
    SeparateAlternatingRows(found);
    return found;
  }

 private:
  // The tensors say whether a module is quantised, and the config says how.
  StatusOr<std::optional<Scheme>> SchemeOf(const Weight& weight, const std::string& name,
                                           std::span<const std::string> modules) {
    const StoredTensor* plain = table_.Find(name);
    if (weight.role == WeightRole::kVector || (plain != nullptr && ParseFloatType(plain->type))) {
      return std::nullopt;
    }
    if (format_ == nullptr) {
      const bool is_packed = plain == nullptr ? HasMatrix(table_, name)
                                              : plain->type == "F8_E4M3" || plain->type == "I8";
      if (!is_packed) return std::nullopt;
      return InvalidArgument(
          "{} is stored quantised, but config.json has no quantization_config, and there is no "
          "hf_quant_config.json, quantize_config.json or quant_config.json beside it",
          name);
    }
    ASSIGN_OR_RETURN(const std::optional<Scheme> scheme,
                     format_->SchemeOf(weight, modules, budget_));
    if (scheme || !HasMatrix(table_, name)) return scheme;
    if (format_->defaults().unexpected) return format_->defaults().unexpected;
    return InvalidArgument("{} is quantised, but the quantization_config does not say how", name);
  }

  const CheckpointFormat* format_;
  TensorTable& table_;
  BodyName body_;
  BodyName body_in_rules_;
  MatchBudget budget_;
};

// An expert may be in the plain order although others are not, as when calibration never chose it.
void JoinInputOrders(const StoredWeight& stored, std::span<int32_t> orders) {
  const size_t parts_per_expert = stored.parts.size() / stored.weight.matrices();
  for (size_t part = 0; !orders.empty(); part += parts_per_expert) {
    const std::span order = orders.first(stored.weight.columns);
    std::iota(order.begin(), order.end(), 0);
    std::ranges::copy(stored.parts[part].input_order, order.begin());
    orders = orders.subspan(order.size());
  }
}

// Returns the elements that a part adds to its weight.
int64_t WantedElements(const StoredMatrix& matrix) {
  return matrix.weight.elements() / (matrix.part().run_size == 0 ? 1 : 2);
}

// Copies what is wanted of `matrix`, whose whole tensor is `from`, to element `start` of `data`.
void CopyPart(const StoredMatrix& matrix, const WeightData& from, const Weight& whole,
              int64_t start, WeightData& data) {
  const WeightPart& part = matrix.part();
  const bool is_vector = whole.role == WeightRole::kVector;
  const int width = is_vector ? 1 : whole.columns;  // A vector's elements are taken as rows.
  const int64_t bytes = ElementBytes(data.type);
  std::vector<float> values(width);
  for (int index = 0; index < part.size; ++index, start += width) {
    const int run = part.run_size;
    const int64_t row = run == 0 ? index : (index / run * 2 + part.first_run) * run + index % run;
    if (whole.encoding.format != WeightFormat::kFloat) {
      CopyPackedRow(matrix.weight, from, row, whole, data, start / width);
    } else if (!matrix.scheme && from.type == data.type) {
      std::copy_n(&from.values[row * width * bytes], width * bytes, &data.values[start * bytes]);
    } else if (is_vector) {
      WriteFloat(data.type, data.values.data(), start,
                 ReadFloat(from.type, from.values.data(), row));
    } else {
      DecodeRow(matrix.weight, from, row, values);
      for (int column = 0; column < width; ++column) {
        WriteFloat(data.type, data.values.data(), start + column, values[column]);
      }
    }
  }
}

Status JoinParts(const StoredWeight& stored, WeightData& data) {
  const Weight& whole = stored.weight;
  const StoredMatrix& first = stored.parts.front();
  if (stored.parts.size() == 1 && first.weight.encoding == whole.encoding &&
      first.part().run_size == 0) {
    return ReadMatrix(first, data);
  }
  ResizeWeightData(whole, stored.type, data);
  JoinInputOrders(stored, data.input_order);
  WeightData tensor;
  TensorSlice held;  // What `tensor` holds. Two parts in a row may share it.
  int64_t done = 0;  // In elements, because the parts of a vector share its one row.
  for (const StoredMatrix& part : stored.parts) {
    const int64_t start = std::exchange(done, done + WantedElements(part));
    if (!part.scheme && part.type == data.type && part.part().run_size == 0 &&
        !part.part().is_transposed) {
      RETURN_IF_ERROR(part.values.ReadInto(
          std::span(data.values).subspan(start * ElementBytes(data.type), part.values.size_bytes)));
      continue;
    }
    if (std::exchange(held, part.values) != part.values) RETURN_IF_ERROR(ReadMatrix(part, tensor));
    CopyPart(part, tensor, whole, start, data);
  }
  return OkStatus();
}

}  // namespace

StatusOr<std::vector<StoredWeight>> FindWeights(const Program& program,
                                                const Quantization& quantization,
                                                const StoredWeights& stored) {
  TensorTable table(stored);
  WeightFinder finder(program, quantization.checkpoint.get(), table);
  const auto embedding = std::ranges::find(program.weights, WeightRole::kEmbedding, &Weight::role);
  if (embedding != program.weights.end() &&
      std::ranges::count(program.weights, WeightRole::kLogits, &Weight::role) == 0) {
    RETURN_IF_ERROR(table.MergeTiedTables(finder.body().Apply(embedding->name()), kLogitsTensor));
  }
  std::vector<StoredWeight> found;
  for (const Weight& weight : program.weights) {
    ASSIGN_OR_RETURN(found.emplace_back(), finder.Find(weight));
  }
  RETURN_IF_ERROR(table.CheckNoneLeftOver(/*is_quantized=*/quantization.checkpoint != nullptr));
  return found;
}

Status ReadWeight(const StoredWeight& stored, WeightData& data) {
  RETURN_IF_ERROR(JoinParts(stored, data));
  // A bad row of a table affects only its own token, and some models have rows that are never used.
  const Weight& whole = stored.weight;
  if (whole.encoding.format != WeightFormat::kFloat || whole.role == WeightRole::kEmbedding ||
      whole.role == WeightRole::kLogits) {
    return OkStatus();
  }
  std::span<const std::byte> rest = data.values;
  for (const StoredMatrix& part : stored.parts) {
    const int64_t size_bytes = WantedElements(part) * ElementBytes(data.type);
    if (!AreFinite(data.type, rest.first(size_bytes))) {
      return DataLoss("{} has a value that is not finite", part.values.where());
    }
    rest = rest.subspan(size_bytes);
  }
  return OkStatus();
}

}  // namespace rekindle
