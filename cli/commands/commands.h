// The subcommands, each defined in a file of its own.
#pragma once

#include <functional>

#include "cli/commands/command_line.h"
#include "cli/setup/serve.h"

namespace rekindle {

Command CacheCommand();
Command BenchCommand();
Command ControllerCommand();
Command DoctorCommand();
Command DownloadCommand();
Command SimulateCommand();

// These pass what the flags say to `serve`.
using ServeFunction = std::function<Status(const ServeSettings&)>;
Command ServeCommand(ServeFunction serve);
Command AgentCommand(ServeFunction serve);

std::vector<Flag> ApiFlags(ApiSettings& to);
Flag ClusterTokenFlag(ApiSettings& to);

// The flags that name a model, for every command that takes one.
Flag ModelArgument(std::string& model);
Flag RevisionFlag(std::string& revision);

Flag CacheMaxAgeFlag(std::optional<absl::Duration>& max_age);
Flag DeviceFlag(DeviceChoice& device);
FlagType<KvType> KvTypeValue();

}  // namespace rekindle
