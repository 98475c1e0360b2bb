#include <absl/strings/str_split.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <sstream>

#include "cli/commands/command_line.h"
#include "cli/commands/commands.h"
#include "cli/setup/serve.h"

namespace rekindle {
namespace {

void Disarm(Command& command) {
  // The original function is kept alive, because it owns the settings that the flags write to.
  command.run = [owner = command.run] { return OkStatus(); };
  for (Command& subcommand : command.subcommands) Disarm(subcommand);
}

// Returns the real commands, changed so that they parse their flags and then do nothing.
std::vector<Command> Commands() {
  std::vector<Command> commands = {
      ServeCommand(Serve), AgentCommand(Serve), ControllerCommand(),
      BenchCommand(),      DownloadCommand(),   CacheCommand(),
      SimulateCommand(),   DoctorCommand(),     InspectCommand(),
  };
  for (Command& command : commands) Disarm(command);
  return commands;
}

std::string OutputOf(const std::string& line) {
  std::ostringstream out;
  const std::vector<std::string> words = absl::StrSplit(line, ' ', absl::SkipEmpty());
  EXPECT_EQ(RunCommandLine(Commands(), words, out, out), 0) << line << ": " << out.str();
  return out.str();
}

std::vector<std::string> ExamplesInHelp(const std::string& command) {
  std::vector<std::string> examples;
  std::istringstream help(OutputOf(command + " --help"));
  const std::string start = "  rekindle ";
  for (std::string line; std::getline(help, line);) {
    if (line.starts_with(start)) examples.push_back(line.substr(start.size()));
  }
  return examples;
}

void CheckExamples(const Command& command, const std::string& name) {
  const std::vector<std::string> examples = ExamplesInHelp(name);
  EXPECT_FALSE(examples.empty()) << name;
  for (const std::string& example : examples) {
    EXPECT_THAT(example, testing::StartsWith(name));
    EXPECT_EQ(OutputOf(example), "");
  }
  for (const Command& inner : command.subcommands) CheckExamples(inner, name + " " + inner.name);
}

TEST(Examples, EveryCommandShowsSomeThatItAccepts) {
  for (const Command& command : Commands()) CheckExamples(command, command.name);
}

TEST(Examples, TheProgramShowsTheFirstOfEachCommand) {
  std::vector<std::string> firsts;
  for (const Command& command : Commands()) firsts.push_back(ExamplesInHelp(command.name).at(0));
  EXPECT_EQ(ExamplesInHelp(""), firsts);
}

}  // namespace
}  // namespace rekindle
