#include "engine/weights/model_file.h"

#include <unistd.h>
#include <xxhash.h>
#ifdef __x86_64__
#include <xxh_x86dispatch.h>  // Makes XXH3 use the widest SIMD that the processor has.
#endif

#include <algorithm>
#include <cerrno>
#include <list>
#include <system_error>
#include <vector>

#include "core/base/sha256.h"
#include "core/base/stall_watchdog.h"

namespace rekindle {
namespace {

// A chunk is small enough to be checksummed while the processor's cache still holds it.
constexpr int64_t kChunkBytes = 1 << 20;

class Checksum {
 public:
  Checksum() { XXH3_64bits_reset(state_.get()); }

  void Add(std::span<const std::byte> bytes) {
    XXH3_64bits_update(state_.get(), bytes.data(), bytes.size());
  }
  uint64_t value() const { return XXH3_64bits_digest(state_.get()); }

 private:
  std::unique_ptr<XXH3_state_t, decltype(&XXH3_freeState)> state_{XXH3_createState(),
                                                                  XXH3_freeState};
};

// Describes a file that holds weights in an unsupported format. Returns nothing for any other file.
std::string_view ForeignFormat(const std::filesystem::path& path) {
  const std::string extension = path.extension();
  if (extension == ".gguf") return "a GGUF file";
  if (extension == ".pth" || (extension == ".bin" && path.stem() != "training_args")) {
    return "a PyTorch pickle";
  }
  if (path.filename() == "consolidated.safetensors") return "in Mistral's own layout";
  if (path.filename() == "adapter_model.safetensors") return "an adapter without its base model";
  if (extension == ".safetensors" && path.filename().native().starts_with("gptq_model")) {
    return "under an older name, so rename it to model.safetensors";
  }
  return {};
}

}  // namespace

StatusOr<std::shared_ptr<const ModelFile>> ModelFile::Open(const std::filesystem::path& path) {
  NoteProgress("opening " + path.native());
  const std::shared_ptr<ModelFile> opened(new ModelFile);
  opened->path_ = path;
  opened->file_.reset(std::fopen(path.c_str(), "rbe"));
  if (!opened->file_ || fstat(fileno(opened->file_.get()), &opened->attributes_) != 0) {
    return ErrnoError(errno, path.native());
  }
  if (!S_ISREG(opened->attributes_.st_mode)) {
    return InvalidArgument("{}: not a regular file", path.native());
  }
  return opened;
}

Status ModelFile::Read(int64_t offset, std::span<std::byte> bytes) const {
  Checksum checksum;
  for (int64_t done = 0; done < std::ssize(bytes); done += kChunkBytes) {
    const auto chunk = bytes.subspan(done, std::min(kChunkBytes, std::ssize(bytes) - done));
    RETURN_IF_ERROR(ReadUnrecorded(offset + done, chunk));
    checksum.Add(chunk);
  }
  const std::lock_guard lock(mutex_);
  const Range range = {offset, offset + std::ssize(bytes)};
  const uint64_t first_seen = checksums_.try_emplace(range, checksum.value()).first->second;
  return first_seen == checksum.value() ? OkStatus() : Changed();
}

Status ModelFile::ReadUnrecorded(int64_t offset, std::span<std::byte> bytes) const {
  NoteProgress("loading " + path_.native());
  while (!bytes.empty()) {
    const ssize_t count = pread(fileno(file_.get()), bytes.data(), bytes.size(), offset);
    if (count < 0 && errno == EINTR) continue;
    // NFS answers ESTALE once another machine has replaced the file.
    if (count == 0 || (count < 0 && errno == ESTALE)) return Changed();
    if (count < 0) return ErrnoError(errno, path_.native());
    offset += count;
    bytes = bytes.subspan(count);
  }
  return OkStatus();
}

std::string ModelFile::FingerprintOfReads() const {
  const std::lock_guard lock(mutex_);
  Sha256 hash;
  for (const auto& [range, checksum] : checksums_) {
    hash.AddField(fmt::format("{} {} {}", range.first, range.second, checksum));
  }
  return hash.FinishHex();
}

StatusOr<std::string> ModelFile::HashContent() const {
  struct Comparison {
    Range range;
    uint64_t expected = 0;
    Checksum found{};
  };
  const std::lock_guard lock(mutex_);
  auto next = checksums_.begin();
  std::list<Comparison> under_way;  // Ranges may overlap.
  Sha256 hash;
  std::vector<std::byte> chunk;
  for (int64_t begin = 0; begin < size_bytes(); begin += kChunkBytes) {
    const int64_t end = std::min(begin + kChunkBytes, size_bytes());
    chunk.resize(end - begin);
    RETURN_IF_ERROR(ReadUnrecorded(begin, chunk));
    hash.Add(chunk);
    for (; next != checksums_.end() && next->first.first < end; ++next) {
      under_way.push_back({next->first, next->second});
    }
    for (auto& [range, expected, found] : under_way) {
      const int64_t from = std::max(range.first, begin);
      found.Add(std::span(chunk).subspan(from - begin, std::min(range.second, end) - from));
      if (range.second <= end && found.value() != expected) return Changed();
    }
    under_way.remove_if([end](const Comparison& each) { return each.range.second <= end; });
  }
  return hash.FinishHex();
}

Status ModelFile::CheckNotReplaced() const {
  struct stat now {};
  const bool is_same = stat(path_.c_str(), &now) == 0 && now.st_dev == attributes_.st_dev &&
                       now.st_ino == attributes_.st_ino;
  return is_same ? OkStatus() : Changed();
}

Status ModelFile::Changed() const {
  return absl::AbortedError(fmt::format("{} changed while it was being loaded", path_.native()));
}

Status MissingModelFile(const std::filesystem::path& folder, std::string_view name) {
  constexpr std::string_view kAdvice = "use a Hugging Face model folder with safetensors weights";
  std::error_code error;
  std::filesystem::directory_iterator entry(folder, error);
  if (error == std::errc::not_a_directory) {
    const std::string_view format = ForeignFormat(folder);
    return InvalidArgument("{} is {}; {}", folder.native(),
                           format.empty() ? "a file, not a folder" : format, kAdvice);
  }
  for (; !error && entry != std::filesystem::directory_iterator(); entry.increment(error)) {
    const std::string_view format = ForeignFormat(entry->path());
    if (format.empty()) continue;
    return Unimplemented("{} has no {}, and {} is {}; {}", folder.native(), name,
                         entry->path().filename().native(), format, kAdvice);
  }
  if (error) return ErrnoError(error.value(), folder.native());
  return NotFound("{} has no {}; {}", folder.native(), name, kAdvice);
}

}  // namespace rekindle
