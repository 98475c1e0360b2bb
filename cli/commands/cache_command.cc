#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <memory>

#include "agent/cache/files/folder_maintenance.h"
#include "cli/commands/commands.h"
#include "core/base/log.h"

namespace rekindle {
namespace {

constexpr int kExitDamaged = 3;

struct CacheSettings {
  std::filesystem::path folder;
  std::optional<absl::Duration> max_age;
  std::optional<int64_t> quota_bytes;
  bool remove_damaged = false;
};

// Escapes control characters, because file names and headers on disk may hold any bytes.
void PrintLine(std::string_view line) { (void)std::puts(EscapeControlCharacters(line).c_str()); }

std::string Describe(const FileTotal& total) {
  return fmt::format("{} ({})", total.files, FormatSize(total.size_bytes));
}

std::string Age(absl::Time time, absl::Time now) {
  const absl::Duration age = absl::Trunc(now - time, absl::Seconds(1));
  return age > absl::ZeroDuration() ? FormatTime(age) : "0s";  // FormatTime() gives zero no unit.
}

Status List(const CacheSettings& settings) {
  std::vector<NamespaceSummary> summaries;
  Status status = SummarizeFolder(settings.folder, summaries);
  const absl::Time now = absl::Now();
  FileTotal total;
  for (const NamespaceSummary& summary : summaries) {
    PrintLine(summary.name);
    if (summary.space) {
      PrintLine("  model      " + summary.space->model_digest);
      PrintLine("  KV format  " + summary.space->kv_format);
    }
    PrintLine("  blocks     " + Describe(summary.blocks));
    if (summary.blocks.files > 0) {
      PrintLine(fmt::format("  last used  {} to {} ago", Age(summary.newest_use, now),
                            Age(summary.oldest_use, now)));
    }
    if (summary.partial.files > 0) PrintLine("  partial    " + Describe(summary.partial));
    total.files += summary.blocks.files;
    total.size_bytes += summary.blocks.size_bytes;
  }
  PrintLine("blocks in all: " + Describe(total));
  return status;
}

Status Verify(const CacheSettings& settings) {
  VerifyResult result;
  RETURN_IF_ERROR(VerifyFolder(settings.folder, PrintLine, result));
  PrintLine(
      fmt::format("whole: {}; damaged: {}", Describe(result.whole), Describe(result.damaged)));
  if (result.unchecked.files > 0) {
    PrintLine("of another format version, and not checked: " + Describe(result.unchecked));
  }
  if (result.damaged.files == 0) return OkStatus();
  return DataLoss("{} holds damaged files; `rekindle cache gc --remove-damaged` removes them",
                  settings.folder.native());
}

Status Collect(const CacheSettings& settings) {
  FolderGcRules rules;
  if (settings.max_age) rules.unused_since = absl::Now() - *settings.max_age;
  rules.quota_bytes = settings.quota_bytes;
  rules.remove_damaged = settings.remove_damaged;
  FolderGcResult result;
  Status status = CollectGarbage(settings.folder, rules, result);
  PrintLine(fmt::format("removed: partial {}, too old {}, damaged {}, over the quota {}",
                        Describe(result.abandoned), Describe(result.expired),
                        Describe(result.damaged), Describe(result.over_quota)));
  PrintLine("kept: " + Describe(result.kept));
  return status;
}

using Action = Status (*)(const CacheSettings&);

Status RunOnFolder(Action action, const CacheSettings& settings) {
  if (access((settings.folder / "").c_str(), R_OK) != 0) {
    return ErrnoError(errno, settings.folder.native());
  }
  Status status = action(settings);
  if (std::fflush(stdout) != 0) status.Update(ErrnoError(errno, "standard output"));
  return status;
}

}  // namespace

Command CacheCommand() {
  const auto settings = std::make_shared<CacheSettings>();
  const auto action = [&](std::string name, std::string summary, Action run,
                          std::vector<Flag> flags) {
    return Command{
        .name = std::move(name),
        .summary = std::move(summary),
        .argument = Flag("dir", settings->folder, PathValue("DIR"),
                         "A server's --nvme-dir or --shared-dir"),
        .flags = std::move(flags),
        .run = [settings, run] { return RunOnFolder(run, *settings); },
        .own_exit_codes = {{absl::StatusCode::kDataLoss, kExitDamaged}},
    };
  };
  Command cache;
  cache.name = "cache";
  cache.summary = "Look after a folder of cached blocks, which servers may be using";
  cache.subcommands = {
      action("ls", "List what the folder holds for each model", List, {}),
      action("verify", "Read every block; exits with 3 if any is damaged", Verify, {}),
      action("gc", "Remove what dead writers left, and what the flags say", Collect,
             {{"cache-max-age", settings->max_age, MaxAgeValue(),
               "Removes blocks that nobody has used for this long, such as 24h"},
              {"nvme-cache", settings->quota_bytes, SizeValue(),
               "Removes the oldest blocks down to this size"},
              {"shared-cache", settings->quota_bytes, SizeValue(), "The same as --nvme-cache"},
              SwitchFlag("remove-damaged", settings->remove_damaged,
                         "Reads every block, and removes the damaged ones")}),
  };
  return cache;
}

}  // namespace rekindle
