#include "agent/hub/hub.h"

#include <algorithm>
#include <array>
#include <vector>

#include "absl/functional/function_ref.h"
#include "agent/hub/download.h"
#include "agent/hub/names.h"
#include "agent/hub/retry_budget.h"
#include "core/base/file.h"
#include "core/base/log.h"
#include "core/base/stall_watchdog.h"

namespace rekindle {
namespace hub {
namespace {

namespace fs = std::filesystem;

// Files are downloaded in this order, with the weights last. So a snapshot that has its weights
// also has the optional files, and can be trusted without asking the hub.
constexpr std::array kOptionalConfigs = {"generation_config.json", "hf_quant_config.json",
                                         "quantize_config.json", "quant_config.json"};
constexpr std::array kOptionalTextFiles = {"tokenizer_config.json", "special_tokens_map.json",
                                           "chat_template.jinja"};
constexpr char kConfig[] = "config.json";
constexpr std::array kRequiredFiles = {kConfig, "tokenizer.json"};
constexpr char kWeights[] = "model.safetensors";
constexpr char kShardIndex[] = "model.safetensors.index.json";

using Names = std::vector<std::string>;

// Returns the names of a snapshot's weights files, which need not have been downloaded yet.
StatusOr<Names> WeightsOf(const fs::path& snapshot) {
  std::error_code ignored;
  if (fs::exists(snapshot / kWeights, ignored) || !fs::exists(snapshot / kShardIndex, ignored)) {
    return Names{kWeights};
  }
  ASSIGN_OR_RETURN(const std::string index, ReadFile(snapshot / kShardIndex));
  ASSIGN_OR_RETURN(const std::set<std::string> shards, ParseShardIndex(index));
  return Names(shards.begin(), shards.end());
}

// Returns the commit of `revision` if the cache has every file of it that serving needs.
StatusOr<std::string> CachedCommit(const RepoCache& cache, const std::string& revision) {
  const std::optional<std::string> commit = cache.CommitOf(revision);
  std::error_code ignored;
  if (!commit || !fs::exists(cache.Snapshot(*commit), ignored)) {
    return NotFound("no such folder, and it is not in {}", cache.folder().parent_path().native());
  }
  const fs::path snapshot = cache.Snapshot(*commit);
  ASSIGN_OR_RETURN(Names needed, WeightsOf(snapshot));
  needed.insert(needed.end(), kRequiredFiles.begin(), kRequiredFiles.end());
  for (const std::string& name : needed) {
    if (!fs::exists(snapshot / name, ignored)) return NotFound("the cached copy lacks {}", name);
  }
  return *commit;
}

// Which files are fetched before a caller's last step.
enum class Wanted { kConfigs, kAllButWeights };

// Returns the names of the weights files, or none if only the configs are wanted.
StatusOr<Names> DownloadSmallFiles(const RemoteRepo& remote, const RepoCache& cache,
                                   const FileListing& listing, Wanted wanted) {
  const bool sharded = !listing.files.contains(kWeights);
  if (sharded && !listing.files.contains(kShardIndex)) {
    return Unimplemented("it has neither {} nor {}; only safetensors weights can be served",
                         kWeights, kShardIndex);
  }
  for (const char* name : kRequiredFiles) {
    if (!listing.files.contains(name)) return Unimplemented("it has no {}", name);
  }
  Names names;
  const auto add_if_listed = [&](const char* name) {
    if (listing.files.contains(name)) names.emplace_back(name);
  };
  std::ranges::for_each(kOptionalConfigs, add_if_listed);
  if (wanted == Wanted::kConfigs) {
    names.emplace_back(kConfig);
    RETURN_IF_ERROR(DownloadFiles(remote, cache, listing.commit, names));
    return Names{};
  }
  std::ranges::for_each(kOptionalTextFiles, add_if_listed);
  std::ranges::for_each(kRequiredFiles, add_if_listed);
  if (sharded) names.emplace_back(kShardIndex);
  RETURN_IF_ERROR(DownloadFiles(remote, cache, listing.commit, names));
  if (!sharded) return Names{kWeights};
  return WeightsOf(cache.Snapshot(listing.commit));
}

StatusOr<FileListing> List(const RemoteRepo& remote, const std::string& revision, bool is_cached) {
  const HubOptions& options = remote.options();
  // If there is a cached copy, a hub that is down should not hold up the start for long.
  if (is_cached) return remote.List(revision, std::min(options.stall_timeout, absl::Seconds(10)));
  RetryBudget retries(/*attempts=*/3, options.retry_delay);
  StatusOr<FileListing> listing;
  do {
    listing = remote.List(revision, options.stall_timeout);
  } while (retries.WaitIfRetryable(listing.status()));
  return listing;
}

// A caller's last step for a commit, which runs once the cache has the wanted files.
using Finish = absl::FunctionRef<Status(const RemoteRepo& remote, const std::string& commit,
                                        const Names& weights)>;

StatusOr<std::string> Update(const RemoteRepo& remote, const RepoCache& cache,
                             const std::string& revision, bool is_cached, Wanted wanted,
                             Finish finish) {
  ASSIGN_OR_RETURN(const FileListing listing, List(remote, revision, is_cached));
  ASSIGN_OR_RETURN(const Names weights, DownloadSmallFiles(remote, cache, listing, wanted));
  RETURN_IF_ERROR(finish(remote, listing.commit, weights));
  return listing.commit;
}

// Returns the commit that the hub names for `revision`, once `finish` has succeeded on it. If that
// fails, or the hub is not to be asked, it returns the commit of a complete cached copy.
StatusOr<std::string> ChooseCommit(const std::string& id, const std::string& revision,
                                   HubOptions options, Wanted wanted, Finish finish) {
  if (!IsRevision(revision)) return InvalidArgument("that is not a branch, tag or commit");
  const RepoCache cache(options.cache, id);
  StatusOr<std::string> cached = CachedCommit(cache, revision);
  if (options.offline) {
    if (cached.ok()) return cached;
    return NotFound("{}; unset HF_HUB_OFFLINE to download it", Message(cached.status()));
  }
  if (cached.ok()) options.rate_limit_wait = absl::ZeroDuration();
  StatusOr<std::string> latest =
      Update(RemoteRepo(id, options), cache, revision, cached.ok(), wanted, finish);
  if (latest.ok() || !cached.ok()) return latest;
  LogWarning("using the cached copy of {}, which could not be brought up to date: {}", id,
             Message(latest.status()));
  return cached;
}

StatusOr<fs::path> ResolveId(const std::string& id, const std::string& revision,
                             const HubOptions& options, const ModelCheck& check) {
  const RepoCache cache(options.cache, id);
  const auto download = [&](const RemoteRepo& remote, const std::string& commit,
                            const Names& weights) {
    if (check && !CachedCommit(cache, commit).ok()) RETURN_IF_ERROR(check(cache.Snapshot(commit)));
    RETURN_IF_ERROR(DownloadFiles(remote, cache, commit, weights));
    // The revision is pointed at the new commit last, so that an unfinished update never hides the
    // previous snapshot.
    return cache.SetCommit(revision, commit);
  };
  ASSIGN_OR_RETURN(const std::string commit,
                   ChooseCommit(id, revision, options, Wanted::kAllButWeights, download));
  return cache.Snapshot(commit);
}

StatusOr<ModelRevision> DescribeId(const std::string& id, const std::string& revision,
                                   const HubOptions& options) {
  if (!IsModelId(id)) return InvalidArgument("that is not a hub id such as OWNER/NAME");
  const RepoCache cache(options.cache, id);
  ModelRevision found;
  const auto measure = [&](const RemoteRepo& remote, const std::string& commit,
                           Names names) -> Status {
    const auto add_if_cached = [&](const char* name) {
      if (ExistsOrIsSymlink(cache.Snapshot(commit) / name)) names.emplace_back(name);
    };
    std::ranges::for_each(kOptionalConfigs, add_if_cached);
    std::ranges::for_each(kOptionalTextFiles, add_if_cached);
    std::ranges::for_each(kRequiredFiles, add_if_cached);
    add_if_cached(kShardIndex);
    ASSIGN_OR_RETURN(const int64_t size_bytes, SizeOfFiles(remote, cache, commit, names));
    found = {commit, size_bytes};
    return OkStatus();
  };
  ASSIGN_OR_RETURN(const std::string commit,
                   ChooseCommit(id, revision, options, Wanted::kAllButWeights, measure));
  if (found.commit != commit) {  // The cached copy was chosen, and its files are all on disk.
    ASSIGN_OR_RETURN(const Names weights, WeightsOf(cache.Snapshot(commit)));
    RETURN_IF_ERROR(measure(RemoteRepo(id, options), commit, weights));
  }
  return found;
}

std::string NameOf(const std::string& id, const std::string& revision) {
  return revision == "main" ? id : fmt::format("{} at {}", id, revision);
}

// Returns the folder or an error if `model` is a local path, and nothing if it is a hub id.
std::optional<StatusOr<fs::path>> ResolveLocally(const std::string& model) {
  NoteProgress("looking for " + model);
  std::error_code error;
  const fs::file_status status = fs::status(model, error);
  if (fs::is_directory(status)) return fs::path(model);
  if (fs::exists(status)) {
    return InvalidArgument("{} is a file; name the model's folder, which holds config.json", model);
  }
  if (IsModelId(model)) return std::nullopt;
  if (status.type() != fs::file_type::not_found) return ErrnoError(error.value(), model);
  return NotFound("{}: no such folder, and not a hub id such as OWNER/NAME", model);
}

}  // namespace
}  // namespace hub

StatusOr<std::filesystem::path> ResolveModel(const std::string& model, const std::string& revision,
                                             const HubOptions& options, const ModelCheck& check) {
  if (auto local = hub::ResolveLocally(model)) return *std::move(local);
  StatusOr<std::filesystem::path> folder = hub::ResolveId(model, revision, options, check);
  RETURN_IF_ERROR(WithContext(folder.status(), hub::NameOf(model, revision)));
  return folder;
}

StatusOr<std::filesystem::path> ResolveModel(const std::string& model, const std::string& revision,
                                             const ModelCheck& check) {
  if (auto local = hub::ResolveLocally(model)) return *std::move(local);
  ASSIGN_OR_RETURN(const HubOptions options, HubOptionsFromEnvironment());
  return ResolveModel(model, revision, options, check);
}

StatusOr<std::filesystem::path> ResolveConfig(const std::string& model,
                                              const std::string& revision) {
  if (auto local = hub::ResolveLocally(model)) return *std::move(local);
  ASSIGN_OR_RETURN(const HubOptions options, HubOptionsFromEnvironment());
  const StatusOr<std::string> commit = hub::ChooseCommit(
      model, revision, options, hub::Wanted::kConfigs, [](const auto&...) { return OkStatus(); });
  RETURN_IF_ERROR(WithContext(commit.status(), hub::NameOf(model, revision)));
  return hub::RepoCache(options.cache, model).Snapshot(*commit);
}

StatusOr<ModelRevision> DescribeRevision(const std::string& id, const std::string& revision,
                                         const HubOptions& options) {
  StatusOr<ModelRevision> found = hub::DescribeId(id, revision, options);
  RETURN_IF_ERROR(WithContext(found.status(), hub::NameOf(id, revision)));
  return found;
}

}  // namespace rekindle
