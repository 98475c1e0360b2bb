#pragma once

#include <cstddef>
#include <memory>
#include <nlohmann/json_fwd.hpp>
#include <string>
#include <string_view>

#include "core/base/status.h"
#include "frontend/json/request_limits.h"

namespace rekindle {

// Requests are parsed into this type because it keeps the order of keys, which chat templates
// print.
using OrderedJson = nlohmann::ordered_json;

// Parses a request's body, which must be a JSON object within `limits`. It takes time linear in the
// body's size.
StatusOr<std::shared_ptr<const OrderedJson>> ParseJsonBody(std::string_view body,
                                                           const RequestLimits& limits = {});

// Returns `text` as a JSON string, with its quotes. Bytes that are not UTF-8 become U+FFFD.
std::string QuoteJson(std::string_view text);

// Returns `text` cut to `max_bytes`, for an error message that repeats what a client sent.
std::string Excerpt(std::string_view text, size_t max_bytes = 80);

}  // namespace rekindle
