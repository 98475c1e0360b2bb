#include <unistd.h>

#include <iostream>
#include <sstream>
#include <utility>

#include "cli/commands/command_line.h"
#include "cli/commands/commands.h"
#include "cli/setup/serve.h"
#include "cli/setup/signals.h"
#include "core/base/background_log.h"

namespace {

// Keeps a server running if its log blocks or if it gets a signal that does not mean "stop".
rekindle::Command AsServer(rekindle::Command command) {
  command.run = [run = std::move(command.run)] {
    rekindle::CatchServerSignals();
    rekindle::LogInBackground();
    return run();
  };
  return command;
}

}  // namespace

int main(int argc, char** argv) {
  if (getpid() == 1) rekindle::EndOnStopSignals();
  const std::vector<rekindle::Command> commands = {
      AsServer(rekindle::ServeCommand(rekindle::Serve)),
      AsServer(rekindle::AgentCommand(rekindle::Serve)),
      AsServer(rekindle::ControllerCommand()),
      rekindle::BenchCommand(),
      rekindle::InspectCommand(),
      rekindle::DownloadCommand(),
      rekindle::CacheCommand(),
      rekindle::SimulateCommand(),
      rekindle::DoctorCommand(),
  };
  std::ostringstream errors;
  const int exit_code =
      rekindle::RunCommandLine(commands, {argv + 1, argv + argc}, std::cout, errors);
  rekindle::FinishLog(errors.str());
  return exit_code;
}
