#include "agent/hub/download.h"

#include <openssl/evp.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>

#include "absl/strings/escaping.h"
#include "agent/hub/download_progress.h"
#include "agent/hub/names.h"
#include "agent/hub/retry_budget.h"
#include "core/base/stall_watchdog.h"

namespace rekindle::hub {
namespace {

namespace fs = std::filesystem;

constexpr int kAttempts = 6;

bool Exists(const fs::path& path) {
  std::error_code ignored;
  return fs::exists(path, ignored);
}

int64_t SizeOrZero(const fs::path& path) {
  std::error_code error;
  const auto size = static_cast<int64_t>(fs::file_size(path, error));
  return error ? 0 : size;
}

// Returns the name of a file's lock and of its unfinished blob.
std::string KeyOf(const RemoteFile& file) {
  return file.hash.empty() ? file.commit + "-" + file.name : file.hash;
}

fs::path PartialBlob(const RepoCache& cache, const RemoteFile& file) {
  return cache.Blob(KeyOf(file) + ".incomplete");
}

// Returns the file's SHA-256 if `sha256` is set, and otherwise the SHA-1 by which git names it.
StatusOr<std::string> HashFile(const fs::path& path, bool sha256) {
  ASSIGN_OR_RETURN(const OpenFile file, Open(path, "rbe"));
  const std::unique_ptr<EVP_MD_CTX, void (*)(EVP_MD_CTX*)> hash(EVP_MD_CTX_new(), EVP_MD_CTX_free);
  if (EVP_DigestInit(hash.get(), sha256 ? EVP_sha256() : EVP_sha1()) != 1) {
    return Internal("OpenSSL does not offer the hash that verifies downloads");
  }
  if (!sha256) {
    const std::string header = fmt::format("blob {}", SizeOrZero(path));
    EVP_DigestUpdate(hash.get(), header.c_str(), header.size() + 1);
  }
  std::vector<char> chunk(kMiB);
  while (const size_t size = std::fread(chunk.data(), 1, chunk.size(), file.get())) {
    EVP_DigestUpdate(hash.get(), chunk.data(), size);
    NoteProgress("verifying " + path.native());
  }
  if (std::ferror(file.get()) != 0) return ErrnoError(errno, path.native());
  std::array<unsigned char, EVP_MAX_MD_SIZE> digest{};
  unsigned size = 0;
  EVP_DigestFinal(hash.get(), digest.data(), &size);
  return absl::BytesToHexString({reinterpret_cast<const char*>(digest.data()), size});
}

// Downloads one file into the cache, resuming an unfinished blob if there is one.
class FileDownload {
 public:
  FileDownload(const RemoteRepo& remote, const RepoCache& cache, const RemoteFile& file,
               DownloadProgress& progress)
      : remote_(remote),
        cache_(cache),
        file_(file),
        progress_(progress),
        partial_(PartialBlob(cache, file)) {}

  Status Run() {
    ASSIGN_OR_RETURN(const OpenFile lock, cache_.Lock(KeyOf(file_)));
    if (Exists(cache_.Snapshot(file_.commit) / file_.name)) return OkStatus();
    if (!file_.hash.empty() && Exists(cache_.Blob(file_.hash))) {
      return cache_.Link(file_.commit, file_.name, file_.hash);
    }
    StatusOr<std::string> hash = ReceiveVerified();
    if (absl::IsDataLoss(hash.status())) {
      LogWarning("{}: {}; downloading it again", file_.name, Message(hash.status()));
      hash = ReceiveVerified();
    }
    RETURN_IF_ERROR(hash.status());
    if (std::rename(partial_.c_str(), cache_.Blob(*hash).c_str()) != 0) {
      return ErrnoError(errno, partial_.native());
    }
    return cache_.Link(file_.commit, file_.name, *hash);
  }

 private:
  // Completes the partial blob and returns its hash. A DataLoss error means that the blob had the
  // wrong size or hash, and has been removed.
  StatusOr<std::string> ReceiveVerified() {
    RetryBudget retries(kAttempts, remote_.options().retry_delay);
    int64_t furthest_bytes = SizeOrZero(partial_);
    Status status;
    do {
      status = Receive();
      progress_.Hide();
      if (SizeOrZero(partial_) > furthest_bytes) retries.Reset();
      furthest_bytes = std::max(furthest_bytes, SizeOrZero(partial_));
    } while (retries.WaitIfRetryable(WithContext(status, file_.name)));
    RETURN_IF_ERROR(status);

    ASSIGN_OR_RETURN(std::string hash, HashFile(partial_, IsSha256(file_.hash)));
    const int64_t size_bytes = SizeOrZero(partial_);
    const bool right_size = size_bytes == file_.size_bytes.value_or(size_bytes);
    if (right_size && (file_.hash.empty() || hash == file_.hash)) return hash;
    std::remove(partial_.c_str());
    return DataLoss("what arrived does not have the {} that the hub states",
                    right_size ? "hash" : "size");
  }

  // Makes one attempt to append what the partial blob lacks. It stops early if more bytes arrive
  // than the file should have.
  Status Receive() {
    ASSIGN_OR_RETURN(const OpenFile out, Open(partial_, "abe"));
    const int64_t limit_bytes = file_.size_bytes.value_or(INT64_MAX);
    // If the size is unknown, the partial blob may be complete already and a request for the rest
    // would fail. So such a download starts again.
    int64_t held_bytes = file_.size_bytes ? SizeOrZero(partial_) : 0;
    if (held_bytes < limit_bytes) {
      ASSIGN_OR_RETURN(const auto response, remote_.Open(file_, held_bytes));
      if (response->status() != 206) held_bytes = 0;
      if (ftruncate(fileno(out.get()), held_bytes) != 0) return DiskError();
      while (held_bytes <= limit_bytes) {
        ASSIGN_OR_RETURN(const std::string_view piece, response->Read());
        if (piece.empty()) break;
        NoteProgress("downloading " + file_.name);
        if (std::fwrite(piece.data(), piece.size(), 1, out.get()) != 1) return DiskError();
        held_bytes += std::ssize(piece);
        progress_.Update(file_.name, held_bytes, std::ssize(piece));
      }
    }
    if (std::fflush(out.get()) != 0 || fsync(fileno(out.get())) != 0) return DiskError();
    if (file_.size_bytes && held_bytes < limit_bytes) {
      return Unavailable("the hub sent {} of {} bytes", held_bytes, limit_bytes);
    }
    return OkStatus();
  }

  Status DiskError() const { return ErrnoError(errno, partial_.native()); }

  const RemoteRepo& remote_;
  const RepoCache& cache_;
  const RemoteFile& file_;
  DownloadProgress& progress_;
  const fs::path partial_;
};

StatusOr<RemoteFile> Describe(const RemoteRepo& remote, const std::string& commit,
                              const std::string& name) {
  RetryBudget retries(kAttempts, remote.options().retry_delay);
  StatusOr<RemoteFile> file;
  do {
    file = remote.Describe(commit, name);
  } while (retries.WaitIfRetryable(file.status()));
  return file;
}

Status CheckSpace(const RepoCache& cache, const std::vector<RemoteFile>& files) {
  std::error_code error;
  fs::create_directories(cache.folder(), error);
  if (error) return ErrnoError(error.value(), cache.folder().native());
  int64_t needed_bytes = 0;
  for (const RemoteFile& file : files) {
    const int64_t held_bytes =
        SizeOrZero(PartialBlob(cache, file)) + SizeOrZero(cache.Blob(KeyOf(file)));
    needed_bytes += std::max<int64_t>(0, file.size_bytes.value_or(0) - held_bytes);
  }
  const fs::space_info space = fs::space(cache.folder(), error);
  // Some network file systems report no size at all.
  if (error || space.capacity == 0 || std::cmp_less_equal(needed_bytes, space.available)) {
    return OkStatus();
  }
  return ResourceExhausted("it needs {} more, but {} has {} free; set HF_HOME to a larger disk",
                           FormatSize(needed_bytes), cache.folder().parent_path().native(),
                           FormatSize(static_cast<int64_t>(space.available)));
}

}  // namespace

Status DownloadFiles(const RemoteRepo& remote, const RepoCache& cache, const std::string& commit,
                     const std::vector<std::string>& names) {
  std::vector<RemoteFile> files;
  int64_t total_bytes = 0;
  for (const std::string& name : names) {
    if (Exists(cache.Snapshot(commit) / name)) continue;
    const StatusOr<RemoteFile> file = Describe(remote, commit, name);
    RETURN_IF_ERROR(WithContext(file.status(), name));
    files.push_back(*file);
    total_bytes += file->size_bytes.value_or(0);
  }
  if (files.empty()) return OkStatus();
  RETURN_IF_ERROR(CheckSpace(cache, files));
  LogInfo("downloading {} to {}", FormatSize(total_bytes), cache.folder().native());
  DownloadProgress progress(total_bytes);
  for (const RemoteFile& file : files) {
    RETURN_IF_ERROR(WithContext(FileDownload(remote, cache, file, progress).Run(), file.name));
    progress.FinishFile(file.size_bytes.value_or(0));
  }
  return OkStatus();
}

StatusOr<int64_t> SizeOfFiles(const RemoteRepo& remote, const RepoCache& cache,
                              const std::string& commit, const std::vector<std::string>& names) {
  int64_t total_bytes = 0;
  for (const std::string& name : names) {
    if (const fs::path path = cache.Snapshot(commit) / name; Exists(path)) {
      total_bytes += SizeOrZero(path);
      continue;
    }
    const StatusOr<RemoteFile> file = Describe(remote, commit, name);
    RETURN_IF_ERROR(WithContext(file.status(), name));
    total_bytes += file->size_bytes.value_or(0);
  }
  return total_bytes;
}

}  // namespace rekindle::hub
