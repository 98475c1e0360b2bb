#include "cli/commands/command_line.h"

#include <CLI/App.hpp>
#include <CLI/Config.hpp>
#include <CLI/Formatter.hpp>
#include <algorithm>
#include <ostream>

#include "cli/commands/help_examples.h"
#include "cli/flags/config_file.h"
#include "core/base/log.h"
#include "core/base/machine.h"

namespace rekindle {
namespace {

constexpr int kExitFailed = 1;
constexpr int kExitUsage = 2;

CLI::Option* Declare(CLI::App& parser, const std::string& names, const Flag& flag) {
  const std::string help =
      flag.default_text.empty() ? flag.help : fmt::format("{} [{}]", flag.help, flag.default_text);
  if (flag.is_switch) return parser.add_flag(names)->description(help);
  return parser.add_option(names)->description(help)->option_text(flag.placeholder);
}

std::string Footer(const std::vector<Example>& examples) {
  std::string text = "Examples:";
  for (const Example& example : examples) {
    text += fmt::format("\n  # {}\n  rekindle {}", example.purpose, example.words);
  }
  return text;
}

std::vector<Example> FirstExamples(const std::vector<Command>& commands) {
  std::vector<Example> firsts;
  for (const Command& command : commands) {
    const std::vector<Example> examples = ExamplesOf(command.name);
    if (!examples.empty()) firsts.push_back(examples.front());
  }
  return firsts;
}

// With `greedy_lists`, `--list a b` gives the list two values. That is safe only if the positional
// argument came first, since the list would otherwise swallow it.
void Declare(CLI::App& program, const Command& command, bool greedy_lists) {
  CLI::App& parser = *program.add_subcommand(command.name, command.summary);
  const bool is_nested = program.get_parent() != nullptr;
  parser.footer(Footer(ExamplesOf((is_nested ? program.get_name() + " " : "") + command.name)));
  for (const Command& subcommand : command.subcommands) Declare(parser, subcommand, greedy_lists);
  if (const std::optional<Flag>& argument = command.argument) {
    Declare(parser, argument->placeholder, *argument)->option_text(" ");
    Declare(parser, "--" + argument->name, *argument)->group("");
  }
  for (const Flag& flag : command.flags) {
    Declare(parser, "--" + flag.name, flag)
        ->take_all()
        ->allow_extra_args(flag.is_list && greedy_lists);
  }
  if (command.takes_config) {
    parser.add_option("--config")
        ->description("These settings in YAML; flags win")
        ->option_text("FILE");
  }
}

// The innermost command that the words name.
struct ChosenCommand {
  const Command* command = nullptr;
  const CLI::App* parser = nullptr;
  std::string help;  // The command line that prints its help.
};

ChosenCommand Choose(const std::vector<Command>& commands, const CLI::App& program) {
  ChosenCommand chosen = {.parser = &program, .help = "rekindle"};
  for (const auto* offered = &commands; !chosen.parser->get_subcommands().empty();) {
    chosen.parser = chosen.parser->get_subcommands().front();
    chosen.command = &*std::ranges::find(*offered, chosen.parser->get_name(), &Command::name);
    chosen.help += " " + chosen.command->name;
    offered = &chosen.command->subcommands;
  }
  chosen.help += " --help";
  return chosen;
}

Status SetFlags(const Command& command, const CLI::App& parser, const std::string& help) {
  bool has_argument = !command.argument || !command.argument->default_text.empty();
  std::vector<Flag> flags = command.flags;
  if (command.argument) {
    flags.push_back(*command.argument);
    flags.back().set = [&](const std::vector<std::string>& texts) {
      has_argument = true;
      return command.argument->set(texts);
    };
  }
  if (command.takes_config) {
    for (const std::string& file : parser["--config"]->results()) {
      RETURN_IF_ERROR(ApplyConfigFile(ExpandHome(file), flags));
    }
  }
  for (const Flag& flag : flags) {
    const std::string name = "--" + flag.name;
    if (parser.count(name) > 0)
      RETURN_IF_ERROR(WithContext(flag.set(parser[name]->results()), name));
  }
  if (command.argument && parser.count(command.argument->placeholder) > 0) {
    const std::string& name = command.argument->placeholder;
    if (parser.count("--" + command.argument->name) > 0) {
      return InvalidArgument("{} is given twice", name);
    }
    return WithContext(command.argument->set(parser[name]->results()), name);
  }
  if (has_argument) return OkStatus();
  return InvalidArgument("{} is missing; see {}", command.argument->placeholder, help);
}

}  // namespace

int RunCommandLine(const std::vector<Command>& commands, const std::vector<std::string>& words,
                   std::ostream& out, std::ostream& errors) {
  const auto fail = [&](int exit_code, std::string_view message) {
    errors << "rekindle: " << EscapeControlCharacters(message) << '\n';
    return exit_code;
  };
  CLI::App program("Serves LLM conversations without computing the same prefix twice.", "rekindle");
  program.set_version_flag("--version", "rekindle " REKINDLE_VERSION);
  program.footer(Footer(FirstExamples(commands)));
  program.require_subcommand(0, 1);
  // Unexpected words are reported below, because CLI11's own message lists them backwards.
  program.allow_extras();
  const bool argument_is_first = words.size() > 1 && !words[1].starts_with('-');
  for (const Command& command : commands) Declare(program, command, argument_is_first);
  try {
    program.parse(std::vector(words.rbegin(), words.rend()));
  } catch (const CLI::Success& help_or_version) {
    return program.exit(help_or_version, out, errors);
  } catch (const CLI::ParseError& error) {
    return fail(kExitUsage, error.what());
  }

  const auto [command, parser, help] = Choose(commands, program);
  for (const std::string& word : program.remaining(/*recurse=*/true)) {
    if (word == "--") continue;
    return fail(kExitUsage, fmt::format("unexpected \"{}\"; see {}", word, help));
  }
  if (command == nullptr || !command->subcommands.empty()) {
    errors << program.help();
    return kExitUsage;
  }
  const Status set = SetFlags(*command, *parser, help);
  if (!set.ok()) return fail(kExitUsage, Message(set));
  const Status result = command->run();
  if (result.ok()) return 0;
  const auto own = command->own_exit_codes.find(result.code());
  return fail(own == command->own_exit_codes.end() ? kExitFailed : own->second, Message(result));
}

}  // namespace rekindle
