#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/time/time.h"
#include "core/base/status.h"
#include "tools/doctor/step_timer.h"

namespace rekindle::doctor {

// Holds another system's step times for the same model, read from the CSV files of `--compare`.
class ReferenceTimes {
 public:
  // Reads a file, whose columns say what it holds, or every .csv file in a folder. An error names
  // the file and the line.
  Status Add(const std::filesystem::path& path);

  // Returns nothing unless the files have rows for exactly this step. It does not interpolate.
  std::optional<absl::Duration> Of(const StepShape& step_shape) const;

 private:
  Status AddFile(const std::filesystem::path& path);

  // The times, by the name of their series and the values of its key columns.
  std::map<std::pair<std::string, std::vector<double>>, double> milliseconds_;
};

}  // namespace rekindle::doctor
