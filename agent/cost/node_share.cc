#include "agent/cost/node_share.h"

#include "absl/strings/numbers.h"
#include "core/file.h"

namespace rekindle {

double ReadNodeShare(const std::filesystem::path& file) {
  double share = 0;
  if (file.empty() || !absl::SimpleAtod(ReadFile(file).value_or(""), &share)) return 1;
  return share > 0 && share <= 1 ? share : 1;
}

}  // namespace rekindle
