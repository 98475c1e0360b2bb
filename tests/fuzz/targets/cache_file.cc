// The input is one byte of options, followed by a block's file without the zeros that pad its two
// pages. If the lowest bit of the options is set, the header's checksum is corrected, since no
// mutation would get past it otherwise.
#include <fcntl.h>

#include <algorithm>
#include <cstring>

#include "agent/cache/files/block_io.h"
#include "agent/cache/files/file_store.h"
#include "tests/fuzz/targets/targets.h"
#include "tests/support/files.h"

namespace rekindle::fuzz {
namespace {

constexpr size_t kHeaderStart = 96;  // The header's fields and names lie within this many bytes.
constexpr size_t kChecksumAt = kDiskPageBytes - sizeof(uint64_t);
constexpr std::string_view kBlock = "the bytes of one block";
constexpr BlockKey kKey = {{1, 2, 3}};

BlockNamespace Space() { return {"digest", "format", std::ssize(kBlock)}; }

std::span<const std::byte> BytesOf(std::string_view text) { return std::as_bytes(std::span(text)); }

std::string CacheFileBytes(std::string_view input) {
  const char options = input.empty() ? '\0' : input[0];
  input.remove_prefix(std::min<size_t>(1, input.size()));
  if ((options & 2) != 0) return std::string(input);
  std::string file(input.substr(0, kHeaderStart));
  file.resize(kChecksumAt);
  file += input.substr(std::min(kHeaderStart, input.size()));
  if ((options & 4) == 0 || file.size() < kDiskPageBytes) file.resize(2 * kDiskPageBytes);
  if ((options & 1) != 0) {
    const uint64_t checksum = Checksum(BytesOf(file).first(kChecksumAt));
    std::memcpy(&file[kChecksumAt], &checksum, sizeof checksum);
  }
  return file;
}

bool RunCacheFile(std::string_view input) {
  static const TempFolder folder;
  const FileStore store(folder.path(), Space());
  const std::filesystem::path path = store.PathOf({.key = kKey});
  WriteFile(path, CacheFileBytes(input));

  const StatusOr<BlockHeader> header = ReadBlockHeader(path);
  if (header.ok()) {
    const StatusOr<BlockHeader> again = DecodeHeader(EncodeHeader(*header));
    REKINDLE_CHECK(again.ok() && again->space == header->space && again->key == header->key);
  }
  std::vector<std::byte> block(kBlock.size());
  const Status read = store.Read(kKey, block);
  if (!read.ok()) {
    REKINDLE_CHECK(FaultOf(read) == CacheFault::kCorrupt);
    return false;
  }
  REKINDLE_CHECK(header.ok() && header->space == Space() && header->key == kKey);
  REKINDLE_CHECK(header->checksum == Checksum(block));
  return true;
}

std::vector<std::string> CacheFileSeeds() {
  const DiskPage page = EncodeHeader({Space(), kKey, Checksum(BytesOf(kBlock)), absl::UnixEpoch()});
  const std::string header(reinterpret_cast<const char*>(page.bytes.data()), kDiskPageBytes);
  const std::string file =
      header.substr(0, kHeaderStart).append(header, kChecksumAt).append(kBlock);
  return {'\0' + file, '\1' + file};
}

}  // namespace

Target CacheFile() { return {"cache-file", RunCacheFile, CacheFileSeeds}; }

}  // namespace rekindle::fuzz
