// Answers the /v1/models routes, and finds the model that a request asks for.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/time/time.h"
#include "core/model_catalog.h"
#include "frontend/json/request_field.h"
#include "net/server/http_server.h"

namespace rekindle::openai {

inline constexpr std::string_view kModelsPath = "/v1/models";

// Returns kNotFound if no model has that name. A request may leave the name out if every pool
// serves the first name in `models`.
StatusOr<ModelListing> FindModel(const std::vector<ModelListing>& models,
                                 std::optional<std::string_view> name);

// Returns a text that is the same in every turn of a conversation, such as its first user message.
// The catalog uses it to send all the turns to the same pool.
std::string ConversationOf(const RequestField& body);

// Returns the response for kModelsPath or a path below it.
ServerResponse HandleModelsRoute(const std::vector<ModelListing>& models, absl::Time created,
                                 const ServerRequest& request);

}  // namespace rekindle::openai
