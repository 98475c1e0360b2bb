#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <vector>

namespace rekindle {

// What a search for the cheapest deployment concludes from the runs of its report.
struct SizingAdvice {
  std::vector<std::string> findings;  // Sentences.
  std::string searched;
  std::vector<size_t> cheapest_runs;     // One for each load that some deployment can serve.
  std::optional<double> nvme_pays_from;  // In the runs' `load_unit`.
};

}  // namespace rekindle
