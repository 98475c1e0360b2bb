#pragma once

#include <string_view>

#include "core/model_catalog.h"
#include "frontend/server/api_call.h"

namespace rekindle::openai {

inline constexpr std::string_view kPlacementsPath = "/v1/placements/";

// Answers `call`, now or later. Another tenant's request is as unknown as one that never was.
void HandlePlacementsRoute(ModelCatalog& catalog, const ServerRequest& request,
                           const ApiCall& call);

}  // namespace rekindle::openai
