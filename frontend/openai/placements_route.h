#pragma once

#include <string_view>

#include "core/model_catalog.h"
#include "frontend/server/api_call.h"

namespace rekindle::openai {

inline constexpr std::string_view kPlacementsPath = "/v1/placements/";

// Handles GET /v1/placements/ID, which explains why a request was sent to its engine. It may
// respond to `call` later, from another thread. Another tenant's request gets the same 404 as an
// unknown one.
void HandlePlacementsRoute(ModelCatalog& catalog, const ServerRequest& request,
                           const ApiCall& call);

}  // namespace rekindle::openai
