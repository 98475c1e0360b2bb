#include "agent/cache/files/block_io.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <sys/uio.h>

#include <algorithm>
#include <cerrno>

namespace rekindle {
namespace {

namespace fs = std::filesystem;

size_t WholePageBytes(size_t block_bytes) { return block_bytes / kDiskPageBytes * kDiskPageBytes; }

// Reads or writes a whole file in three parts: `header`, the block's whole pages in place, and
// `tail`, which holds the block's last bytes and their padding. It falls back to buffered I/O if
// the file system or the memory does not allow direct I/O.
Status Transfer(decltype(&preadv) call, int fd, DiskPage& header, std::span<std::byte> block,
                DiskPage& tail) {
  const size_t body_bytes = WholePageBytes(block.size());
  std::array parts = {iovec{header.bytes.data(), kDiskPageBytes}, iovec{block.data(), body_bytes},
                      iovec{tail.bytes.data(), body_bytes < block.size() ? tail.bytes.size() : 0}};
  bool direct = fcntl(fd, F_SETFL, O_DIRECT) == 0;
  for (off_t offset = 0; offset < BlockFileBytes(std::ssize(block));) {
    const ssize_t moved = call(fd, parts.data(), parts.size(), offset);
    if (moved == 0) return DataLoss("it ends early");
    if (moved < 0) {
      if (errno == EINTR) continue;
      if (!direct || (errno != EINVAL && errno != EFAULT)) return LastError("transfer");
      fcntl(fd, F_SETFL, 0);
      direct = false;
      continue;
    }
    offset += moved;
    size_t left = moved;
    for (iovec& part : parts) {
      const size_t done = std::min(left, part.iov_len);
      part = {static_cast<std::byte*>(part.iov_base) + done, part.iov_len - done};
      left -= done;
    }
  }
  return OkStatus();
}

}  // namespace

Status LastError(const fs::path& path) {
  return ErrnoError(errno == ESTALE ? ENOENT : errno, path.native());
}

Status MakeFolders(const fs::path& folder) {
  if (access(folder.c_str(), F_OK) == 0) return OkStatus();
  fs::path made;
  for (const fs::path& part : folder) {
    made /= part;
    if (mkdir(made.c_str(), S_IRWXU) != 0 && errno != EEXIST) return LastError(made);
  }
  return OkStatus();
}

std::array<timespec, 2> FileTimes(absl::Time used) {
  return {timespec{.tv_sec = 0, .tv_nsec = UTIME_OMIT}, absl::ToTimespec(used)};
}

Status ReadBlock(int fd, const BlockNamespace& space, const BlockKey& key,
                 std::span<std::byte> block) {
  struct stat info {};
  if (fstat(fd, &info) != 0) return LastError("stat");
  if (!S_ISREG(info.st_mode)) return NotFound("it is not a regular file");
  if (const int64_t expected = BlockFileBytes(space.block_bytes); info.st_size != expected) {
    return DataLoss("it has {} bytes instead of {}", info.st_size, expected);
  }
  DiskPage first;
  DiskPage tail;
  RETURN_IF_ERROR(Transfer(preadv, fd, first, block, tail));
  const std::span<std::byte> end = block.subspan(WholePageBytes(block.size()));
  std::copy_n(tail.bytes.begin(), end.size(), end.begin());

  ASSIGN_OR_RETURN(const BlockHeader header, DecodeHeader(first));
  if (header.space != space || header.key != key) return DataLoss("it holds another block");
  const bool padded = std::ranges::all_of(std::span(tail.bytes).subspan(end.size()),
                                          [](std::byte byte) { return byte == std::byte{0}; });
  if (!padded || header.checksum != Checksum(block)) return DataLoss("its block is corrupt");
  return OkStatus();
}

Status WriteBlock(int fd, const BlockNamespace& space, const BlockKey& key,
                  std::span<const std::byte> block) {
  DiskPage first = EncodeHeader({space, key, Checksum(block), absl::Now()});
  DiskPage tail;
  std::ranges::copy(block.subspan(WholePageBytes(block.size())), tail.bytes.begin());
  // pwritev() only reads the block, but iovec has no const form.
  return Transfer(pwritev, fd, first, {const_cast<std::byte*>(block.data()), block.size()}, tail);
}

}  // namespace rekindle
