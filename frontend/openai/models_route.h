// Which of a catalog's models a request means, and the /v1/models routes.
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

// NotFound if there is no such model. A request may name none if all pools share the first name.
StatusOr<ModelListing> FindModel(const std::vector<ModelListing>& models,
                                 std::optional<std::string_view> name);

// Text that all the turns of a conversation have in common, as far as the body shows.
std::string ConversationOf(const RequestField& body);

// For kModelsPath and the paths below it.
ServerResponse HandleModelsRoute(const std::vector<ModelListing>& models, absl::Time created,
                                 const ServerRequest& request);

}  // namespace rekindle::openai
