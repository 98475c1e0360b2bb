// The subcommands, each defined in a file of its own.
#pragma once

#include <functional>

#include "cli/commands/command_line.h"
#include "cli/setup/serve_settings.h"

namespace rekindle {

Command CacheCommand();
Command BenchCommand();
Command ControllerCommand();
Command DoctorCommand();
Command DownloadCommand();
Command InspectCommand();
Command SimulateCommand();

// These two commands pass their settings to `serve`, which tests replace.
using ServeFunction = std::function<Status(const ServeSettings&)>;
Command ServeCommand(ServeFunction serve);
Command AgentCommand(ServeFunction serve);

}  // namespace rekindle
