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

// Somebody else's times for the same model, from the CSV files that docs/doctor.md describes.
class ReferenceTimes {
 public:
  // A file, whose columns say what it holds, or a folder of them. An error names file and line.
  Status Add(const std::filesystem::path& path);

  // Nothing unless the files have exactly this workload's rows.
  std::optional<absl::Duration> Of(const StepShape& step_shape) const;

 private:
  Status AddFile(const std::filesystem::path& file);

  // By the column of times and the values of its key columns.
  std::map<std::pair<std::string, std::vector<double>>, double> milliseconds_;
};

}  // namespace rekindle::doctor
