#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <vector>

namespace rekindle {

// What a search for the cheapest deployment concludes from the runs of its report.
struct SizingAdvice {
  std::vector<std::string> findings;  // Each finding is one or more sentences.
  // A description of what was searched.
  std::string searched;
  // For each load that some deployment can serve, the index of its cheapest run in the report.
  std::vector<size_t> cheapest_runs;
  std::optional<double> nvme_pays_from;  // This load is in the runs' `load_unit`.
};

}  // namespace rekindle
