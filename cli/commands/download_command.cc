#include <cerrno>
#include <cstdio>
#include <memory>
#include <optional>

#include "agent/hub/hub.h"
#include "cli/commands/commands.h"
#include "cli/commands/save_refusal.h"
#include "cli/flags/model_flags.h"
#include "core/base/file.h"
#include "core/base/stall_watchdog.h"

namespace rekindle {
namespace {

struct DownloadSettings {
  std::string model;
  std::string revision = "main";
  std::optional<std::filesystem::path> resolve_to;
};

Status WriteRevision(const DownloadSettings& settings, const std::filesystem::path& file) {
  ASSIGN_OR_RETURN(const HubOptions options, HubOptionsFromEnvironment());
  const StatusOr<ModelRevision> found =
      DescribeRevision(settings.model, settings.revision, options);
  if (absl::IsUnimplemented(found.status())) return SaveRefusal(file, found.status());
  RETURN_IF_ERROR(found.status());
  return SaveFile(file, fmt::format("{} {}\n", found->commit, found->size_bytes));
}

Status Download(const DownloadSettings& settings) {
  const StallWatchdog watch;
  if (settings.resolve_to) return WriteRevision(settings, *settings.resolve_to);
  ASSIGN_OR_RETURN(const std::filesystem::path folder,
                   ResolveModel(settings.model, settings.revision));
  if (std::puts(folder.c_str()) < 0 || std::fflush(stdout) != 0) {
    return ErrnoError(errno, "standard output");
  }
  return OkStatus();
}

}  // namespace

Command DownloadCommand() {
  const auto settings = std::make_shared<DownloadSettings>();
  return {
      .name = "download",
      .summary = "Download a model, unless it is cached, and print its folder",
      .argument = ModelArgument(settings->model),
      .flags = {RevisionFlag(settings->revision),
                {"resolve-to", settings->resolve_to, PathValue("FILE"),
                 "Fetch no weights; write the revision's commit and size in bytes there"}},
      .run = [settings] { return Download(*settings); },
  };
}

}  // namespace rekindle
