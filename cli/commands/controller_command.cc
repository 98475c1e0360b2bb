#include <memory>

#include "cli/commands/commands.h"
#include "cli/setup/controller.h"
#include "net/client/url.h"

namespace rekindle {
namespace {

FlagType<std::string> UrlValue() {
  FlagType<std::string> type = TextValue("URL");
  type.parse = [](const std::string& text) -> StatusOr<std::string> {
    RETURN_IF_ERROR(ParseHttpUrl(text).status());
    return text;
  };
  return type;
}

std::vector<Flag> ControllerFlags(ControllerSettings& to) {
  std::vector<Flag> flags = {
      {"agent", to.agents, UrlValue(), "An agent's cluster port; repeatable"},
      {"agent-timeout", to.agent_timeout, TimeValue(absl::Seconds(2)),
       "An agent that is silent for this long counts as lost"},
      {"engine-wait", to.engine_wait, TimeValue(),
       "How long a request waits while its model has no engine ready"},
      ClusterTokenFlag(to),
  };
  AppendFlags(flags, ApiFlags(to));
  AppendFlags(flags, KubernetesFlags(to.kubernetes));
  return flags;
}

}  // namespace

Command ControllerCommand() {
  const auto settings = std::make_shared<ControllerSettings>();
  return {
      .name = "controller",
      .summary = "Route the OpenAI API over agents",
      .argument = std::nullopt,
      .flags = ControllerFlags(*settings),
      .takes_config = true,
      .run = [settings] { return RunController(*settings); },
  };
}

}  // namespace rekindle
