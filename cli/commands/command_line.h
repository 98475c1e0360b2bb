#pragma once

#include <functional>
#include <iosfwd>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "cli/flags/flag.h"
#include "core/base/status.h"

namespace rekindle {

// A subcommand. To add one, write a file with a function that returns it, and list that in main.cc.
struct Command {
  std::string name;
  std::string summary;
  // A flag that may also be given without its name. It is required unless it has a default.
  std::optional<Flag> argument;
  std::vector<Flag> flags;
  bool takes_config = false;  // Whether --config FILE can set the argument and the flags.
  // Called once all are set. Owns what they write to.
  std::function<Status()> run;
  std::map<absl::StatusCode, int> own_exit_codes{};  // For failures that scripts tell apart.
  std::vector<Command> subcommands{};                // If it has any, one of them runs instead.
};

// Runs the command that `words`, the arguments after the program's name, ask for. Returns the exit
// code: 0; 1 if the command failed; or 2 if the command line or the config file is wrong.
int RunCommandLine(const std::vector<Command>& commands, const std::vector<std::string>& words,
                   std::ostream& out, std::ostream& errors);

}  // namespace rekindle
