#include "tools/doctor/reference_times.h"

#include <algorithm>
#include <cmath>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "core/base/file.h"

namespace rekindle::doctor {
namespace {

using Fields = std::vector<std::string>;

struct Series {
  std::string name;
  Fields columns;  // The key columns, and then the column of times.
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

Fields Split(absl::string_view line) {
  Fields fields;
  for (absl::string_view field : absl::StrSplit(line, ',')) {
    field = absl::StripAsciiWhitespace(field);
    fields.emplace_back(absl::StripSuffix(absl::StripPrefix(field, "\""), "\""));
  }
  return fields;
}

StatusOr<std::vector<double>> Numbers(const Fields& columns, const Fields& header,
                                      const Fields& row) {
  if (row.size() != header.size()) {
    return InvalidArgument("{} fields, where the header has {}", row.size(), header.size());
  }
  std::vector<double> numbers;
  for (const std::string& column : columns) {
    const std::string& text = row[std::ranges::find(header, column) - header.begin()];
    double& number = numbers.emplace_back();
    if (!absl::SimpleAtod(text, &number) || !std::isfinite(number) || number <= 0) {
      return InvalidArgument("{} is \"{}\", not a positive number", column, text);
    }
  }
  return numbers;
}

}  // namespace

Status ReferenceTimes::Add(const std::filesystem::path& path) {
  std::error_code error;
  if (!std::filesystem::is_directory(path, error)) return AddFile(path);
  Status status = NotFound("{} has no .csv file", path.string());
  for (std::filesystem::directory_iterator entry(path, error), end; !error && entry != end;
       entry.increment(error)) {
    if (entry->path().extension() == ".csv") RETURN_IF_ERROR(status = AddFile(entry->path()));
  }
  return error ? ErrnoError(error.value(), path.string()) : status;
}

Status ReferenceTimes::AddFile(const std::filesystem::path& file) {
  ASSIGN_OR_RETURN(const std::string text, ReadFile(file));
  const Fields lines = absl::StrSplit(absl::StripPrefix(text, "\xEF\xBB\xBF"), '\n');
  const Fields header = Split(lines[0]);
  const auto is_there = [&](const std::string& name) { return std::ranges::count(header, name); };
  bool is_known = false;
  for (const Series& series : KnownSeries()) {
    if (!std::ranges::all_of(series.columns, is_there)) continue;
    is_known = true;
    for (size_t line = 1; line < lines.size(); ++line) {
      const Fields row = Split(lines[line]);
      if (std::ranges::all_of(row, &std::string::empty)) continue;
      StatusOr<std::vector<double>> numbers = Numbers(series.columns, header, row);
      RETURN_IF_ERROR(WithContext(numbers.status(), fmt::format("{}:{}", file.string(), line + 1)));
      milliseconds_[{series.name, {numbers->begin(), numbers->end() - 1}}] = numbers->back();
    }
  }
  if (is_known) return OkStatus();
  return InvalidArgument(
      "{}: the first line is not a header that docs/deploy/hosts.md lists, in UTF-8 with commas",
      file.string());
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
