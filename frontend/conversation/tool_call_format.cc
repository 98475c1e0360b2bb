#include "frontend/conversation/tool_call_format.h"

#include <fmt/format.h>

#include <cstdint>

#include "absl/random/random.h"

namespace rekindle {

std::string NewCallId(const ToolCallFormat& format) {
  thread_local absl::BitGen random;
  const std::string digits = fmt::format("{:016x}", absl::Uniform<uint64_t>(random));
  return format.short_ids ? digits.substr(0, kShortCallIdLength) : "call_" + digits;
}

}  // namespace rekindle
