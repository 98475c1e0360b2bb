#include "agent/cache/files/block_file.h"

#include <xxhash.h>
#ifdef __x86_64__
#include <xxh_x86dispatch.h>  // Makes XXH3 use the widest SIMD that the processor has.
#endif

#include <bit>
#include <string_view>

#include "core/base/sha256.h"

namespace rekindle {
namespace {

constexpr uint32_t kVersion = 1;
constexpr std::array<char, 8> kMagic = {'R', 'E', 'K', 'I', 'N', 'D', 'L', 'E'};

// The header's exact layout on disk.
struct Layout {
  std::array<char, 8> magic;
  uint32_t version;
  uint16_t model_digest_bytes;
  uint16_t kv_format_bytes;
  int64_t block_bytes;
  int64_t written_unix_s;
  std::array<uint8_t, 16> key;
  uint64_t block_checksum;
  std::array<char, 4032> names;  // The model's digest, the KV format, then zeros.
  uint64_t header_checksum;
};
static_assert(sizeof(Layout) == kDiskPageBytes && std::endian::native == std::endian::little);

uint64_t HeaderChecksum(const Layout& layout) {
  return Checksum(std::as_bytes(std::span(&layout, 1)).first(offsetof(Layout, header_checksum)));
}

}  // namespace

std::string BlockNamespace::FolderName() const {
  const std::string digest = Sha256()
                                 .AddField(model_digest)
                                 .AddField(kv_format)
                                 .AddField(std::to_string(block_bytes))
                                 .FinishHex();
  return fmt::format("kv{}-{:.32}", kVersion, digest);
}

bool IsOfThisVersion(std::string_view folder_name) {
  return folder_name.starts_with(fmt::format("kv{}-", kVersion));
}

uint64_t Checksum(std::span<const std::byte> bytes) {
  return XXH3_64bits(bytes.data(), bytes.size());
}

DiskPage EncodeHeader(const BlockHeader& header) {
  Layout layout{};
  layout.magic = kMagic;
  layout.version = kVersion;
  layout.model_digest_bytes = static_cast<uint16_t>(header.space.model_digest.size());
  layout.kv_format_bytes = static_cast<uint16_t>(header.space.kv_format.size());
  layout.block_bytes = header.space.block_bytes;
  layout.written_unix_s = absl::ToUnixSeconds(header.written);
  layout.key = header.key.bytes;
  layout.block_checksum = header.checksum;
  const std::string names = header.space.model_digest + header.space.kv_format;
  REKINDLE_CHECK(names.size() <= layout.names.size());
  names.copy(layout.names.data(), names.size());
  layout.header_checksum = HeaderChecksum(layout);
  return std::bit_cast<DiskPage>(layout);
}

StatusOr<BlockHeader> DecodeHeader(const DiskPage& page) {
  const auto layout = std::bit_cast<Layout>(page);
  if (layout.magic != kMagic) return DataLoss("it is not a block file");
  if (layout.version != kVersion) return DataLoss("format version {} is unknown", layout.version);
  const std::string_view names(layout.names.data(), layout.names.size());
  if (layout.header_checksum != HeaderChecksum(layout) ||
      size_t{layout.model_digest_bytes} + layout.kv_format_bytes > names.size()) {
    return DataLoss("its header is corrupt");
  }
  BlockHeader header;
  header.space.model_digest = names.substr(0, layout.model_digest_bytes);
  header.space.kv_format = names.substr(layout.model_digest_bytes, layout.kv_format_bytes);
  header.space.block_bytes = layout.block_bytes;
  header.key.bytes = layout.key;
  header.checksum = layout.block_checksum;
  header.written = absl::FromUnixSeconds(layout.written_unix_s);
  return header;
}

}  // namespace rekindle
