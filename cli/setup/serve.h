#pragma once

#include "cli/setup/serve_settings.h"
#include "core/base/status.h"

namespace rekindle {

// Runs `rekindle serve` or `rekindle agent`: binds the ports, loads the model, and serves it until
// a stop signal arrives.
Status Serve(const ServeSettings& settings);

}  // namespace rekindle
