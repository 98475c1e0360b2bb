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

// A subcommand of `rekindle`. To add one, write a file with a function that returns it, declare the
// function in commands.h, and list it in cli/main.cc.
struct Command {
  std::string name;
  std::string summary;
  // The positional argument, which may also be given as a flag. It is required unless it has a
  // default.
  std::optional<Flag> argument;
  std::vector<Flag> flags;
  bool takes_config = false;  // Whether --config FILE can set the argument and the flags.
  // Runs the command, once the argument and the flags have been set. It owns the settings that they
  // write to.
  std::function<Status()> run;
  // Exit codes other than 1, for the failures that scripts need to tell apart.
  std::map<absl::StatusCode, int> own_exit_codes{};
  // If the command has subcommands, one of them runs instead of `run`.
  std::vector<Command> subcommands{};
};

// Runs the command that `words` ask for, which are the arguments after the program's name. Returns
// the exit code: 0 on success, 1 (or one of `own_exit_codes`) if the command failed, and 2 if the
// command line or the config file is wrong.
int RunCommandLine(const std::vector<Command>& commands, const std::vector<std::string>& words,
                   std::ostream& out, std::ostream& errors);

}  // namespace rekindle
