#include "agent/cost/node_share.h"

#include <atomic>
#include <string>

#include "absl/strings/numbers.h"
#include "core/base/file.h"
#include "core/base/log.h"

namespace rekindle {

double ReadNodeShare(const std::filesystem::path& file) {
  if (file.empty()) return 1;
  const StatusOr<std::string> text = ReadFile(file);
  // On Kubernetes, the file is empty until the operator has worked out a share.
  if (text.ok() && text->empty()) return 1;
  double share = 0;
  if (text.ok() && absl::SimpleAtod(*text, &share) && share > 0 && share <= 1) return share;
  static std::atomic<bool> has_warned = false;
  if (!has_warned.exchange(true)) {
    LogWarning("--node-share-file: {}; counting the whole node",
               text.ok() ? fmt::format("{} does not hold a number above 0 and up to 1, such as 0.5",
                                       file.native())
                         : std::string(Message(text.status())));
  }
  return 1;
}

}  // namespace rekindle
