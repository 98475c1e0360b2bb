#include "engine/cpu/pages.h"

#include <sys/mman.h>

#include <algorithm>
#include <cerrno>

#include "engine/cpu/layout.h"

namespace rekindle::cpu {
namespace {

constexpr size_t kHugePageBytes = size_t{2} << 20;
// A region can be this large because its untouched end uses only address space. Its last huge page
// wastes at most 0.2%.
constexpr int64_t kRegionBytes = int64_t{1} << 30;
constexpr int64_t kCommittedAtOnceBytes = int64_t{256} << 20;

class Pages final : public HostMemory {
 public:
  Pages(std::span<std::byte> mapping, std::span<std::byte> bytes)
      : mapping_(mapping), bytes_(bytes) {}
  Pages(const Pages&) = delete;
  Pages& operator=(const Pages&) = delete;
  ~Pages() override { munmap(mapping_.data(), mapping_.size()); }

  std::span<std::byte> bytes() override { return bytes_; }

 private:
  std::span<std::byte> mapping_;
  std::span<std::byte> bytes_;
};

}  // namespace

StatusOr<std::unique_ptr<HostMemory>> MapPages(int64_t size_bytes) {
  if (size_bytes < 0) return InvalidArgument("cannot allocate {} bytes", size_bytes);
  const auto size = static_cast<size_t>(size_bytes);
  size_t space = size + kHugePageBytes;
  void* start = mmap(nullptr, space, PROT_READ | PROT_WRITE,
                     MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (start == MAP_FAILED) {
    return ErrnoError(errno, fmt::format("cannot reserve {} bytes of memory", size_bytes));
  }
  const std::span mapping(static_cast<std::byte*>(start), space);
  std::align(kHugePageBytes, size, start, space);
  // This is only advice. If it is refused, small pages work too.
  madvise(start, size, MADV_HUGEPAGE);
  return std::make_unique<Pages>(mapping, std::span(static_cast<std::byte*>(start), size));
}

StatusOr<std::unique_ptr<HostMemory>> MapBlockPages(int64_t size_bytes) {
  ASSIGN_OR_RETURN(std::unique_ptr<HostMemory> memory, MapPages(size_bytes));
  madvise(memory->bytes().data(), std::min(size_bytes, kCommittedAtOnceBytes), MADV_POPULATE_WRITE);
  return memory;
}

StatusOr<std::shared_ptr<std::byte>> Arena::Allocate(int64_t size_bytes) {
  size_bytes = RoundUp<int64_t>(size_bytes, kCacheLineBytes);
  const std::lock_guard lock(mutex_);
  std::shared_ptr<HostMemory> region = region_.lock();
  if (!region || std::ssize(unused_) < size_bytes) {
    ASSIGN_OR_RETURN(region, MapPages(std::max(size_bytes, kRegionBytes)));
    region_ = region;
    unused_ = region->bytes();
  }
  std::shared_ptr<std::byte> allocation(region, unused_.data());
  unused_ = unused_.subspan(size_bytes);
  return allocation;
}

}  // namespace rekindle::cpu
