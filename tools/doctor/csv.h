// Reads files of reference times. They are CSV in UTF-8, without commas inside a field.
#pragma once

#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

#include "absl/functional/function_ref.h"
#include "core/base/status.h"

namespace rekindle::doctor {

// Returns `path` if it is not a folder. Otherwise it returns, in order of name, the folder's .csv
// files whose names start with one of `prefixes`, and fails if there is none.
StatusOr<std::vector<std::filesystem::path>> ListCsvFiles(const std::filesystem::path& path,
                                                          const std::vector<std::string>& prefixes);

class CsvRow {
 public:
  // The arguments must outlive this, and be equally long.
  CsvRow(const std::vector<std::string>& header, const std::vector<std::string>& fields)
      : header_(header), fields_(fields) {}

  const std::vector<std::string>& header() const { return header_; }
  // The text is empty if there is no such column.
  std::string_view Text(std::string_view column) const;
  StatusOr<double> Positive(std::string_view column) const;
  // Fails unless the field is a whole number from 1 to `most`.
  StatusOr<int> Count(std::string_view column, int most) const;

 private:
  const std::vector<std::string>& header_;
  const std::vector<std::string>& fields_;
};

class CsvFile {
 public:
  static StatusOr<CsvFile> Read(const std::filesystem::path& path);

  bool Has(const std::vector<std::string>& columns) const;
  // Returns the error for a file whose columns say nothing that the caller knows.
  Status UnknownHeader() const;
  // Visits the rows that are not blank. An error gets the file's name and the line's number.
  Status ForEachRow(absl::FunctionRef<Status(const CsvRow&)> visit) const;

 private:
  std::filesystem::path path_;
  std::vector<std::vector<std::string>> lines_;  // The first is the header.
};

}  // namespace rekindle::doctor
