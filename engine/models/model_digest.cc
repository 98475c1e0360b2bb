#include "engine/models/model_digest.h"

#include <fstream>
#include <span>
#include <system_error>

#include "core/base/file.h"
#include "core/base/sha256.h"
#include "core/base/stall_watchdog.h"

namespace rekindle {
namespace {

constexpr size_t kHashDigits = 64;

// Returns a memo's text: the hash, and a checksum that binds it to the bytes that were loaded. A
// memo therefore cannot give this hash to other weights, even if a write leaves the file's times as
// they were. The file's attributes catch changes to bytes that were not loaded. They leave out the
// device number, which differs from one mount of a volume to the next.
std::string Memo(const ModelFile& file, const std::string& hash) {
  const struct stat& version = file.attributes();
  const std::string stamp =
      fmt::format("{} {} {}.{} {}.{} {}", version.st_ino, version.st_size, version.st_mtim.tv_sec,
                  version.st_mtim.tv_nsec, version.st_ctim.tv_sec, version.st_ctim.tv_nsec,
                  file.FingerprintOfReads());
  return fmt::format("{} {}\n", hash, Sha256().AddField(stamp).AddField(hash).FinishHex());
}

// A failed write is ignored, because a reader trusts only a complete memo.
void Remember(const std::filesystem::path& path, const std::string& memo) {
  std::error_code error;
  std::filesystem::create_directories(path.parent_path(), error);
  std::ofstream(path, std::ios::binary) << memo;
}

StatusOr<std::string> HashFile(const ModelFile& file, const std::filesystem::path& memo_folder) {
  // The memo goes by the real path, because revisions in the hub's cache link to one copy of a file
  // that they share.
  std::error_code error;
  const std::filesystem::path target = std::filesystem::canonical(file.path(), error);
  if (memo_folder.empty() || error) return file.HashContent();

  const std::filesystem::path memo_path =
      memo_folder / Sha256().AddField(target.native()).FinishHex();
  NoteProgress("reading " + memo_path.native());
  const std::string memo = ReadFile(memo_path).value_or("");
  std::string hash = memo.substr(0, kHashDigits);
  if (memo == Memo(file, hash)) return hash;
  ASSIGN_OR_RETURN(hash, file.HashContent());
  Remember(memo_path, Memo(file, hash));
  return hash;
}

}  // namespace

StatusOr<std::string> ModelDigest(const ModelConfig& config, const StoredWeights& weights,
                                  const std::filesystem::path& memo_folder) {
  Sha256 digest;
  digest.AddField(config.identity);
  for (const std::vector<float>& table : config.program.rope_frequencies) {
    digest.AddField(std::as_bytes(std::span(table)));
  }

  for (const std::shared_ptr<const ModelFile>& file : weights.files) {
    ASSIGN_OR_RETURN(const std::string hash, HashFile(*file, memo_folder));
    digest.AddField(hash);
  }
  return digest.FinishHex();
}

}  // namespace rekindle
