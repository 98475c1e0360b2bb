#include "core/base/status.h"

#include <cstdlib>
#include <system_error>

#include "core/base/background_log.h"

namespace rekindle {

Status WithContext(const Status& status, std::string_view context) {
  if (status.ok()) return status;
  return {status.code(), fmt::format("{}: {}", context, Message(status))};
}

Status ErrnoError(int error_number, std::string_view context) {
  return {absl::ErrnoToStatusCode(error_number),
          fmt::format("{}: {}", context, std::generic_category().message(error_number))};
}

void InvariantBroken(const char* condition, const char* file, int line) {
  FinishLog(fmt::format("{}:{}: broken invariant: {}\n", file, line, condition));
  std::abort();
}

}  // namespace rekindle
