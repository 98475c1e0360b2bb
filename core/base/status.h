// Functions that make errors with formatted messages, and macros that return errors to the caller.
#pragma once

#include <fmt/core.h>

#include <string>
#include <string_view>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"

namespace rekindle {

using absl::OkStatus;
using absl::Status;
using absl::StatusOr;

#define REKINDLE_DEFINE_ERROR(Name)                                                             \
  template <typename... Args>                                                                   \
  Status Name(fmt::format_string<Args...> format, Args&&... args) {                             \
    return Status(absl::StatusCode::k##Name, fmt::format(format, std::forward<Args>(args)...)); \
  }
REKINDLE_DEFINE_ERROR(InvalidArgument)     // The caller's input is wrong.
REKINDLE_DEFINE_ERROR(OutOfRange)          // The input is too long for the context or the pool.
REKINDLE_DEFINE_ERROR(NotFound)            // No such file, model or block.
REKINDLE_DEFINE_ERROR(Unimplemented)       // The input is valid, but is not supported.
REKINDLE_DEFINE_ERROR(FailedPrecondition)  // The machine or the settings do not allow it.
REKINDLE_DEFINE_ERROR(PermissionDenied)    // Credentials are missing or refused.
REKINDLE_DEFINE_ERROR(ResourceExhausted)   // A queue, memory or a disk is full.
REKINDLE_DEFINE_ERROR(Unavailable)         // It may work later, or elsewhere.
REKINDLE_DEFINE_ERROR(DeadlineExceeded)    // It took too long.
REKINDLE_DEFINE_ERROR(DataLoss)            // Stored bytes are truncated or corrupt.
REKINDLE_DEFINE_ERROR(Internal)            // A device or a library failed.
#undef REKINDLE_DEFINE_ERROR

// Returns the message as a std::string_view, which Debian's absl::string_view is not. The view
// lives as long as `status`.
inline std::string_view Message(const Status& status) {
  return {status.message().data(), status.message().size()};
}

// Returns `status` with "context: " before its message. OK stays OK.
Status WithContext(const Status& status, std::string_view context);

// Returns the error "context: <strerror>", with the code that fits `error_number`.
Status ErrnoError(int error_number, std::string_view context);

[[noreturn]] void InvariantBroken(const char* condition, const char* file, int line);

}  // namespace rekindle

// Crashes on a broken invariant, in every build. Never use it to check input.
#define REKINDLE_CHECK(condition) \
  ((condition) ? void() : ::rekindle::InvariantBroken(#condition, __FILE__, __LINE__))

#define RETURN_IF_ERROR(expression)                                              \
  do {                                                                           \
    if (::absl::Status returned = (expression); !returned.ok()) return returned; \
  } while (false)

#define REKINDLE_JOIN_TOKENS(a, b) a##b
#define REKINDLE_JOIN(a, b) REKINDLE_JOIN_TOKENS(a, b)
#define REKINDLE_ASSIGN_OR_RETURN(result, target, ...)   \
  auto result = (__VA_ARGS__);                           \
  if (!(result).ok()) return std::move(result).status(); \
  target = *std::move(result)
#define ASSIGN_OR_RETURN(target, ...) \
  REKINDLE_ASSIGN_OR_RETURN(REKINDLE_JOIN(result_, __LINE__), target, __VA_ARGS__)
