#include "agent/hub/repo_cache.h"

#include <sys/file.h>
#include <unistd.h>

#include <cerrno>

#include "absl/strings/ascii.h"
#include "absl/strings/str_replace.h"
#include "absl/time/clock.h"
#include "agent/hub/names.h"
#include "core/base/file.h"
#include "core/base/log.h"
#include "core/base/stall_watchdog.h"

namespace rekindle::hub {
namespace {

namespace fs = std::filesystem;

Status CreateFolderOf(const fs::path& file) {
  std::error_code error;
  fs::create_directories(file.parent_path(), error);
  return error ? ErrnoError(error.value(), file.parent_path().native()) : OkStatus();
}

uintmax_t BytesIn(const fs::path& folder) {
  uintmax_t bytes = 0;
  std::error_code error;
  for (fs::directory_iterator entry(folder, error); entry != fs::directory_iterator();
       entry.increment(error)) {
    if (const uintmax_t size = entry->file_size(error); !error) bytes += size;
  }
  return bytes;
}

}  // namespace

StatusOr<OpenFile> Open(const fs::path& path, const char* mode) {
  if (mode[0] != 'r') RETURN_IF_ERROR(CreateFolderOf(path));
  OpenFile file(std::fopen(path.c_str(), mode), std::fclose);
  if (!file) return ErrnoError(errno, path.native());
  return file;
}

RepoCache::RepoCache(const fs::path& cache, const std::string& id)
    : folder_(cache / ("models--" + absl::StrReplaceAll(id, {{"/", "--"}}))) {}

std::optional<std::string> RepoCache::CommitOf(const std::string& revision) const {
  if (IsSha1(revision)) return revision;
  std::string commit = ReadFile(folder_ / "refs" / revision).value_or("");
  absl::StripAsciiWhitespace(&commit);
  if (!IsSha1(commit)) return std::nullopt;
  return commit;
}

Status RepoCache::SetCommit(const std::string& revision, const std::string& commit) const {
  if (CommitOf(revision) == commit) return OkStatus();
  ASSIGN_OR_RETURN(const OpenFile lock, Lock("refs"));
  // The draft lies outside refs/, where huggingface_hub would take a leftover one for a branch.
  const fs::path draft = Blob("ref.incomplete");
  const fs::path ref = folder_ / "refs" / revision;
  RETURN_IF_ERROR(CreateFolderOf(ref));
  ASSIGN_OR_RETURN(const OpenFile file, Open(draft, "we"));
  if (std::fputs(commit.c_str(), file.get()) < 0 || std::fflush(file.get()) != 0 ||
      fsync(fileno(file.get())) != 0 || std::rename(draft.c_str(), ref.c_str()) != 0) {
    return ErrnoError(errno, ref.native());
  }
  return OkStatus();
}

StatusOr<OpenFile> RepoCache::Lock(const std::string& name) const {
  const fs::path path = folder_.parent_path() / ".locks" / folder_.filename() / (name + ".lock");
  ASSIGN_OR_RETURN(OpenFile file, Open(path, "ae"));
  if (flock(fileno(file.get()), LOCK_EX | LOCK_NB) == 0) return file;
  // Some network file systems have no locks. There, the blob's hash catches a clash of two writers.
  if (errno != EWOULDBLOCK) return file;
  LogInfo("waiting for another download, which holds {}", path.native());
  // The wait counts as progress, for the stall watchdog, only while the holder's download grows.
  std::optional<uintmax_t> seen_bytes;
  while (flock(fileno(file.get()), LOCK_EX | LOCK_NB) != 0) {
    if (errno != EWOULDBLOCK) return ErrnoError(errno, path.native());
    if (const uintmax_t bytes = BytesIn(folder_ / "blobs"); bytes != seen_bytes) {
      seen_bytes = bytes;
      NoteProgress("waiting for another download, which holds " + path.native());
    }
    absl::SleepFor(absl::Milliseconds(250));
  }
  return file;
}

Status RepoCache::Link(const std::string& commit, const std::string& name,
                       const std::string& hash) const {
  const fs::path link = Snapshot(commit) / name;
  RETURN_IF_ERROR(CreateFolderOf(link));
  std::error_code error;
  if (fs::exists(link, error)) return OkStatus();
  fs::remove(link, error);  // A link may be there whose blob has been deleted.
  fs::create_symlink("../../blobs/" + hash, link, error);
  return error ? ErrnoError(error.value(), link.native()) : OkStatus();
}

}  // namespace rekindle::hub
