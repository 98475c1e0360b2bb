#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "agent/hub/hub.h"
#include "core/base/file.h"
#include "core/base/machine.h"

namespace rekindle {
namespace {

namespace fs = std::filesystem;

// Kubernetes secrets that were made from files usually end in a newline.
std::string Trimmed(const std::string& text) {
  return std::string(absl::StripAsciiWhitespace(text));
}

StatusOr<fs::path> HubHome() {
  if (const auto home = EnvironmentVariable("HF_HOME")) return ExpandHome(*home);
  ASSIGN_OR_RETURN(const fs::path cache, UserCacheFolder());
  return cache / "huggingface";
}

// Returns the path in the environment variable `variable`, or else `name` in the hub's home.
StatusOr<fs::path> HubPath(const char* variable, const char* name) {
  if (const auto path = EnvironmentVariable(variable)) return ExpandHome(*path);
  ASSIGN_OR_RETURN(const fs::path home, HubHome());
  return home / name;
}

StatusOr<std::string> Token() {
  if (const auto token = EnvironmentVariable("HF_TOKEN")) return Trimmed(*token);
  const StatusOr<fs::path> file = HubPath("HF_TOKEN_PATH", "token");
  if (!file.ok()) return "";
  const StatusOr<std::string> token = ReadFile(*file);
  if (token.ok()) return Trimmed(*token);
  if (absl::IsPermissionDenied(token.status())) return token.status();
  return "";
}

}  // namespace

StatusOr<HubOptions> HubOptionsFromEnvironment() {
  HubOptions options;
  options.endpoint = Trimmed(EnvironmentVariable("HF_ENDPOINT").value_or(options.endpoint));
  while (options.endpoint.ends_with('/')) options.endpoint.pop_back();
  if (!options.endpoint.starts_with("https://") && !options.endpoint.starts_with("http://")) {
    return InvalidArgument("HF_ENDPOINT must start with https:// or http://");
  }
  ASSIGN_OR_RETURN(options.cache, HubPath("HF_HUB_CACHE", "hub"));
  ASSIGN_OR_RETURN(options.token, Token());

  const std::string offline =
      absl::AsciiStrToLower(EnvironmentVariable("HF_HUB_OFFLINE").value_or(""));
  options.offline = offline == "1" || offline == "true" || offline == "yes" || offline == "on";

  if (const auto timeout = EnvironmentVariable("HF_HUB_DOWNLOAD_TIMEOUT")) {
    int seconds = 0;
    if (!absl::SimpleAtoi(*timeout, &seconds) || seconds <= 0) {
      return InvalidArgument("HF_HUB_DOWNLOAD_TIMEOUT is \"{}\", not a number of seconds",
                             *timeout);
    }
    options.stall_timeout = absl::Seconds(seconds);
  }
  return options;
}

}  // namespace rekindle
