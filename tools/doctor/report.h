#pragma once

#include <ostream>
#include <string_view>
#include <utility>

#include "core/base/log.h"
#include "core/base/status.h"

namespace rekindle::doctor {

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
