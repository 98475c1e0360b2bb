#include "tools/doctor/product_references.h"

#include <algorithm>
#include <array>
#include <set>
#include <string_view>
#include <utility>

#include "tools/doctor/csv.h"

namespace rekindle::doctor {
namespace {

constexpr int kMostWidth = 1 << 17;

struct TimedFormat {
  std::string_view name;
  std::string_view in_products;  // Its name in a file of products.
  std::string_view in_experts;
  Encoding encoding;
};

// A name that starts with another one comes before it.
constexpr std::array<TimedFormat, 6> kTimedFormats = {{
    {"BF16", "bf16", "bfloat16", {}},
    {"block FP8", "fp8_block", "fp8_block", {WeightFormat::kFp8, 128}},
    {"FP8", "fp8", "fp8", {WeightFormat::kFp8, kWholeRow}},
    {"INT8", "int8_wo", "int8_wo", {WeightFormat::kInt8, kWholeRow}},
    {"INT4", "int4_wo", "int4_wo", {WeightFormat::kInt4, 128}},
    {"MXFP4", "w4a16_mxfp4", "w4a16_mxfp4", {WeightFormat::kMxfp4, 32}},
}};

// A file of experts may name a model in place of its sizes. These are from the models' configs.
struct ExpertSizes {
  std::string_view model;
  int hidden = 0;
  int width = 0;
  int experts = 0;
  int chosen = 0;
};
constexpr ExpertSizes kKnownExperts[] = {
    {"qwen3-30b-a3b", 2048, 768, 128, 8},   {"qwen3.5-35b-a3b", 2048, 512, 256, 8},
    {"gpt-oss-20b", 2880, 2880, 32, 4},     {"gpt-oss-120b", 2880, 2880, 128, 4},
    {"gemma-4-26b-a4b", 2816, 704, 128, 8}, {"deepseek-v3", 7168, 2048, 256, 8},
    {"kimi-k2.5", 7168, 2048, 384, 8}};

// Widths are padded to what a packed matrix allows, which can only add to our time.
TimedProduct InFormat(std::string name, ProductShape shape, const TimedFormat& format) {
  const auto pad = [](int& width) { width += -width & (kPackedColumnMultiple - 1); };
  pad(shape.inputs);
  pad(shape.outputs);
  shape.encoding = format.encoding;
  const bool has_experts = shape.kind == ProductKind::kExperts;
  // Experts that ship in INT4 have groups of 32, which also divide any padded width.
  if (format.encoding.format == WeightFormat::kInt4 &&
      (has_experts || shape.inputs % format.encoding.group_columns != 0)) {
    shape.encoding.group_columns = kPackedColumnMultiple;
  }
  return {std::move(name), std::string(format.name), shape, {}};
}

StatusOr<ExpertSizes> SizesOfExperts(const CsvRow& row) {
  ExpertSizes sizes;
  if (row.Text("hidden").empty()) {
    const auto* known = std::ranges::find(kKnownExperts, row.Text("model"), &ExpertSizes::model);
    if (known != std::end(kKnownExperts)) return *known;
    return InvalidArgument(
        "the sizes of model \"{}\" are unknown; add the columns hidden, expert_width, experts and "
        "top_k",
        row.Text("model"));
  }
  ASSIGN_OR_RETURN(sizes.hidden, row.Count("hidden", kMostWidth));
  ASSIGN_OR_RETURN(sizes.width, row.Count("expert_width", kMostWidth));
  ASSIGN_OR_RETURN(sizes.experts, row.Count("experts", std::min(sizes.hidden, kMaxExperts)));
  ASSIGN_OR_RETURN(sizes.chosen, row.Count("top_k", std::min(sizes.experts, kMaxChosenExperts)));
  return sizes;
}

class ProductReader {
 public:
  Status Add(const std::filesystem::path& path) {
    ASSIGN_OR_RETURN(const CsvFile file, CsvFile::Read(path));
    if (file.Has({"m", "n", "k"})) {
      return file.ForEachRow([&](const CsvRow& row) { return AddProductRow(row); });
    }
    if (!file.Has({"model", "moe_dtype", "moe_tp_size", "distribution", "num_tokens"})) {
      return file.UnknownHeader();
    }
    return file.ForEachRow([&](const CsvRow& row) { return AddExpertsRow(row); });
  }

  std::vector<TimedProduct> Finish() const {
    std::set<std::pair<ProductKind, std::string_view>> measured;
    for (const TimedProduct& product : products_)
      measured.emplace(product.shape.kind, product.format);
    std::vector<TimedProduct> all;
    for (const TimedProduct& product : products_) {
      all.push_back(product);
      if (product.shape.encoding.format != WeightFormat::kFloat) continue;
      for (const TimedFormat& format : kTimedFormats) {
        if (measured.contains({product.shape.kind, format.name})) continue;
        all.emplace_back(InFormat(product.name, product.shape, format)).references =
            product.references;
      }
    }
    std::stable_partition(all.begin(), all.end(), [](const TimedProduct& one) {
      return one.shape.kind == ProductKind::kExperts;
    });
    return all;
  }

 private:
  Status AddProductRow(const CsvRow& row) {
    ProductShape shape;
    ASSIGN_OR_RETURN(const int tokens, row.Count("m", kMostWidth));
    ASSIGN_OR_RETURN(shape.outputs, row.Count("n", kMostWidth));
    ASSIGN_OR_RETURN(shape.inputs, row.Count("k", kMostWidth));
    const std::string name = fmt::format("{} {}", row.Text("model"), row.Text("layer"));
    for (const std::string& column : row.header()) {
      if (!column.ends_with("_ms")) continue;
      const auto* format = std::ranges::find_if(kTimedFormats, [&](const TimedFormat& known) {
        return column.starts_with(fmt::format("{}_", known.in_products));
      });
      if (format == kTimedFormats.end()) {
        return InvalidArgument("the column {} names an unknown format", column);
      }
      RETURN_IF_ERROR(AddTime(InFormat(name, shape, *format), tokens, row, column, ""));
    }
    return OkStatus();
  }

  Status AddExpertsRow(const CsvRow& row) {
    // Only an even load can be reproduced exactly. The others were drawn at random.
    if (row.Text("distribution") != "balanced") return OkStatus();
    const std::string_view type = row.Text("moe_dtype");
    const auto* format = std::ranges::find(kTimedFormats, type, &TimedFormat::in_experts);
    if (format == kTimedFormats.end()) return InvalidArgument("moe_dtype \"{}\" is unknown", type);
    ASSIGN_OR_RETURN(const ExpertSizes sizes, SizesOfExperts(row));
    ASSIGN_OR_RETURN(const int tokens, row.Count("num_tokens", kMostWidth));
    ASSIGN_OR_RETURN(const int parts, row.Count("moe_tp_size", sizes.width));
    const ProductShape shape = {.kind = ProductKind::kExperts,
                                .inputs = sizes.hidden,
                                .outputs = (sizes.width + parts - 1) / parts,
                                .experts = sizes.experts,
                                .chosen_experts = sizes.chosen};
    const TimedProduct product = InFormat(std::string(row.Text("model")), shape, *format);
    for (const std::string& column : row.header()) {
      if (!column.ends_with("_ms")) continue;
      RETURN_IF_ERROR(AddTime(product, tokens, row, column, fmt::format("{}_", type)));
    }
    return OkStatus();
  }

  // Keeps the time in `column` if it is the shortest so far. An empty field was not measured.
  Status AddTime(const TimedProduct& product, int tokens, const CsvRow& row,
                 std::string_view column, std::string_view source_prefix) {
    if (row.Text(column).empty()) return OkStatus();
    ASSIGN_OR_RETURN(const double milliseconds, row.Positive(column));
    auto known = std::ranges::find(products_, product.shape, &TimedProduct::shape);
    if (known == products_.end()) known = products_.insert(known, product);
    ProductReference& best = known->references[tokens];
    if (best.source.empty() || milliseconds < best.milliseconds) {
      best = {milliseconds,
              fmt::format("{}{}", source_prefix, column.substr(0, column.size() - 3))};
    }
    return OkStatus();
  }

  std::vector<TimedProduct> products_;
};

}  // namespace

std::vector<TimedProduct> InEachFormat(const std::vector<ProductShape>& shapes) {
  std::vector<TimedProduct> products;
  for (const ProductShape& shape : shapes) {
    for (const TimedFormat& format : kTimedFormats) products.push_back(InFormat("", shape, format));
  }
  return products;
}

StatusOr<std::vector<TimedProduct>> ReadTimedProducts(
    const std::vector<std::filesystem::path>& paths) {
  ProductReader reader;
  for (const std::filesystem::path& path : paths) {
    ASSIGN_OR_RETURN(const auto files, ListCsvFiles(path, {"gemm_", "moe_"}));
    for (const std::filesystem::path& file : files) RETURN_IF_ERROR(reader.Add(file));
  }
  std::vector<TimedProduct> products = reader.Finish();
  if (products.empty() && !paths.empty()) {
    return InvalidArgument("{} has no time of a product, or of experts with a balanced load",
                           paths.front().string());
  }
  return products;
}

}  // namespace rekindle::doctor
