#include "tools/doctor/csv.h"

#include <algorithm>
#include <cmath>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "core/base/file.h"

namespace rekindle::doctor {

StatusOr<std::vector<std::filesystem::path>> ListCsvFiles(
    const std::filesystem::path& path, const std::vector<std::string>& prefixes) {
  std::error_code error;
  if (!std::filesystem::is_directory(path, error)) return std::vector{path};
  std::vector<std::filesystem::path> files;
  for (std::filesystem::directory_iterator entry(path, error), end; !error && entry != end;
       entry.increment(error)) {
    const std::string name = entry->path().filename();
    const auto starts = [&](const std::string& prefix) { return name.starts_with(prefix); };
    if (name.ends_with(".csv") && std::ranges::any_of(prefixes, starts)) files.push_back(*entry);
  }
  if (error) return ErrnoError(error.value(), path.string());
  if (files.empty()) {
    return NotFound("{} has no {}*.csv file", path.string(), absl::StrJoin(prefixes, "*.csv or "));
  }
  std::ranges::sort(files);
  return files;
}

std::string_view CsvRow::Text(std::string_view column) const {
  const auto found = std::ranges::find(header_, column);
  if (found == header_.end()) return "";
  return fields_[found - header_.begin()];
}

StatusOr<double> CsvRow::Positive(std::string_view column) const {
  const std::string text(Text(column));
  double number = 0;
  if (absl::SimpleAtod(text, &number) && std::isfinite(number) && number > 0) return number;
  return InvalidArgument("{} is \"{}\", not a positive number", column, text);
}

StatusOr<int> CsvRow::Count(std::string_view column, int most) const {
  const std::string text(Text(column));
  int count = 0;
  if (absl::SimpleAtoi(text, &count) && count >= 1 && count <= most) return count;
  return InvalidArgument("{} is \"{}\", not a whole number from 1 to {}", column, text, most);
}

StatusOr<CsvFile> CsvFile::Read(const std::filesystem::path& path) {
  ASSIGN_OR_RETURN(const std::string text, ReadFile(path));
  CsvFile file;
  file.path_ = path;
  for (const absl::string_view line :
       absl::StrSplit(absl::StripPrefix(text, "\xEF\xBB\xBF"), '\n')) {
    std::vector<std::string>& fields = file.lines_.emplace_back();
    for (absl::string_view field : absl::StrSplit(line, ',')) {
      field = absl::StripAsciiWhitespace(field);
      fields.emplace_back(absl::StripSuffix(absl::StripPrefix(field, "\""), "\""));
    }
  }
  return file;
}

bool CsvFile::Has(const std::vector<std::string>& columns) const {
  return std::ranges::all_of(
      columns, [&](const std::string& name) { return std::ranges::count(lines_[0], name) > 0; });
}

Status CsvFile::UnknownHeader() const {
  return InvalidArgument(
      "{}: the first line is not a header that docs/deploy/hosts.md lists, in UTF-8 with commas",
      path_.string());
}

Status CsvFile::ForEachRow(absl::FunctionRef<Status(const CsvRow&)> visit) const {
  const std::vector<std::string>& header = lines_[0];
  for (size_t line = 1; line < lines_.size(); ++line) {
    const std::vector<std::string>& fields = lines_[line];
    if (std::ranges::all_of(fields, &std::string::empty)) continue;
    const Status status =
        fields.size() == header.size()
            ? visit({header, fields})
            : InvalidArgument("{} fields, where the header has {}", fields.size(), header.size());
    RETURN_IF_ERROR(WithContext(status, fmt::format("{}:{}", path_.string(), line + 1)));
  }
  return OkStatus();
}

}  // namespace rekindle::doctor
