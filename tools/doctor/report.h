#pragma once

#include <algorithm>
#include <ostream>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "core/base/log.h"
#include "core/base/status.h"

namespace rekindle::doctor {

// Returns the least, the median and the greatest of `ratios`, and how many there are.
inline std::string Spread(std::vector<double> ratios) {
  std::ranges::sort(ratios);
  const size_t count = ratios.size();
  return fmt::format("{:>7.2f} {:>7.2f} {:>7.2f}  over {}", ratios.front(),
                     (ratios[count / 2] + ratios[(count - 1) / 2]) / 2, ratios.back(), count);
}

// Writes a report, and flushes each line so that an interrupted run keeps its results.
class Report {
 public:
  explicit Report(std::ostream& out) : out_(out) {}

  template <typename... Args>
  void Line(fmt::format_string<Args...> format, Args&&... args) {
    out_ << EscapeControlCharacters(fmt::format(format, std::forward<Args>(args)...)) << std::endl;
  }

  void Heading(std::string_view text) {
    out_ << '\n';
    Line("{}", text);
  }

  // If `status` says that the work is too large for the device, this reports it as skipped and
  // returns OK.
  Status Skip(std::string_view name, const Status& status) {
    if (!absl::IsResourceExhausted(status)) return status;
    Line("  {:<44} skipped: {}", name, Message(status));
    return OkStatus();
  }

 private:
  std::ostream& out_;
};

}  // namespace rekindle::doctor
