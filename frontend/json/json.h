#pragma once

#include <cstddef>
#include <memory>
#include <nlohmann/json_fwd.hpp>
#include <string>
#include <string_view>

#include "core/base/status.h"
#include "frontend/json/request_limits.h"

namespace rekindle {

// Keeps the order of keys, which chat templates print.
using OrderedJson = nlohmann::ordered_json;

// A request's body, which must be an object within `limits`. Takes time linear in its size.
StatusOr<std::shared_ptr<const OrderedJson>> ParseJsonBody(std::string_view body,
                                                           const RequestLimits& limits = {});

// `text` as a JSON string. Bytes that are not UTF-8 become U+FFFD.
std::string QuoteJson(std::string_view text);

// The start of `text`, for a message that repeats what a client sent.
std::string Excerpt(std::string_view text, size_t max_bytes = 80);

}  // namespace rekindle
