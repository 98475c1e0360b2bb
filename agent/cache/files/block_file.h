// Format version 1 of a block's file, as docs/cache.md gives it. Released files must open for ever:
// a change to anything here is a new version.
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

// The header's size, and what the block is padded to. Every disk accepts it for direct I/O.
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

// What must be equal for a key to mean the same bytes.
struct BlockNamespace {
  std::string model_digest;
  std::string kv_format;
  int64_t block_bytes = 0;

  // "kv1-" and 32 hex digits.
  std::string FolderName() const;

  friend bool operator==(const BlockNamespace&, const BlockNamespace&) = default;
};

// Whether a namespace's folder holds files of this format version.
bool IsOfThisVersion(std::string_view folder_name);

struct BlockHeader {
  BlockNamespace space;
  BlockKey key;
  uint64_t checksum = 0;  // Of the block, without its padding.
  absl::Time written;
};

uint64_t Checksum(std::span<const std::byte> bytes);

DiskPage EncodeHeader(const BlockHeader& header);
// Fails with DataLoss.
StatusOr<BlockHeader> DecodeHeader(const DiskPage& page);

}  // namespace rekindle
