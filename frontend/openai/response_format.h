// Reads the fields with which a request asks for a constrained answer. Each server has its own
// spellings of them, and a client that sends one relies on it, so none is ignored.
#pragma once

#include <memory>
#include <optional>

#include "frontend/json/request_field.h"

namespace rekindle::openai {

// A request for an answer in JSON.
struct ResponseFormat {
  RequestField source;                 // The field that asks for it.
  std::optional<RequestField> schema;  // If there is none, any object will do.
  // If the schema was sent as a string, this holds the JSON that `schema` refers to.
  std::shared_ptr<const Json> parsed;
};

// Returns nothing if the request asks for no JSON. A constraint that cannot be enforced, such as a
// regular expression, is recorded as an error in `body`, and so are two different schemas.
std::optional<ResponseFormat> ReadResponseFormat(const RequestField& body);

}  // namespace rekindle::openai
