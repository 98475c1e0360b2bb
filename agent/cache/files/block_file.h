// Format version 1 of a block's file: a header of one page, then the block, padded with zeros to a
// whole page. Files that a release has written must stay readable for ever, so a change to anything
// here needs a new version.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>

#include "absl/time/time.h"
#include "core/base/status.h"
#include "core/block_key.h"

namespace rekindle {

// The size of the header, and the unit to which the block is padded. Every disk accepts this
// alignment for direct I/O.
inline constexpr int64_t kDiskPageBytes = 4096;

struct alignas(kDiskPageBytes) DiskPage {
  std::array<std::byte, kDiskPageBytes> bytes{};
};

constexpr int64_t PaddedBytes(int64_t size_bytes) {
  return (size_bytes + kDiskPageBytes - 1) / kDiskPageBytes * kDiskPageBytes;
}

constexpr int64_t BlockFileBytes(int64_t block_bytes) {
  return kDiskPageBytes + PaddedBytes(block_bytes);
}

// A key means the same bytes to two caches only if all of these are equal. Each namespace has a
// folder of its own.
struct BlockNamespace {
  std::string model_digest;
  std::string kv_format;
  int64_t block_bytes = 0;

  // Returns "kv1-" followed by 32 hex digits.
  std::string FolderName() const;

  friend bool operator==(const BlockNamespace&, const BlockNamespace&) = default;
};

// Whether a namespace's folder holds files of this format version.
bool IsOfThisVersion(std::string_view folder_name);

struct BlockHeader {
  BlockNamespace space;
  BlockKey key;
  uint64_t checksum = 0;  // The block's checksum, which leaves out the padding.
  absl::Time written;
};

uint64_t Checksum(std::span<const std::byte> bytes);

DiskPage EncodeHeader(const BlockHeader& header);
// Fails with DataLoss if the page is not an intact header of this version.
StatusOr<BlockHeader> DecodeHeader(const DiskPage& page);

}  // namespace rekindle
