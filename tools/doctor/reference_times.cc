#include "tools/doctor/reference_times.h"

#include <cmath>

#include "tools/doctor/csv.h"

namespace rekindle::doctor {
namespace {

struct Series {
  std::string name;
  std::vector<std::string> columns;  // The key columns, and then the column of times.
};

const std::vector<Series>& KnownSeries() {
  static const std::vector<Series> known = {
      {"linear", {"tokens", "linear_ms"}},
      {"logits", {"tokens", "lm_head_ms_if_all_sampled"}},
      {"prefill", {"tokens", "attention_ms"}},
      {"decode", {"batch_size", "context", "attention_ms"}},
      {"loop", {"batch_size", "isl", "osl", "silicon_tpot_ms"}}};
  return known;
}

}  // namespace

Status ReferenceTimes::Add(const std::filesystem::path& path) {
  ASSIGN_OR_RETURN(const auto files, ListCsvFiles(path, {""}));
  for (const std::filesystem::path& file : files) RETURN_IF_ERROR(AddFile(file));
  return OkStatus();
}

Status ReferenceTimes::AddFile(const std::filesystem::path& path) {
  ASSIGN_OR_RETURN(const CsvFile file, CsvFile::Read(path));
  bool is_known = false;
  for (const Series& series : KnownSeries()) {
    if (!file.Has(series.columns)) continue;
    is_known = true;
    RETURN_IF_ERROR(file.ForEachRow([&](const CsvRow& row) -> Status {
      std::vector<double> numbers;
      for (const std::string& column : series.columns) {
        ASSIGN_OR_RETURN(numbers.emplace_back(), row.Positive(column));
      }
      milliseconds_[{series.name, {numbers.begin(), numbers.end() - 1}}] = numbers.back();
      return OkStatus();
    }));
  }
  return is_known ? OkStatus() : file.UnknownHeader();
}

std::optional<absl::Duration> ReferenceTimes::Of(const StepShape& step_shape) const {
  const auto find = [&](const char* series, std::initializer_list<int> keys) {
    const auto found = milliseconds_.find({series, {keys.begin(), keys.end()}});
    return found == milliseconds_.end() ? NAN : found->second;
  };
  const int streams = step_shape.streams;
  const int tokens = step_shape.tokens();
  double total = 0;
  if (step_shape.output_tokens > 0) {
    total = find("loop", {streams, step_shape.input_tokens, step_shape.output_tokens});
  } else {
    total =
        find("linear", {tokens}) + find("logits", {std::max(streams, 1)}) +
        (streams > 0 ? find("decode", {streams, step_shape.context}) : find("prefill", {tokens}));
  }
  return std::isnan(total) ? std::nullopt : std::optional(absl::Milliseconds(total));
}

}  // namespace rekindle::doctor
