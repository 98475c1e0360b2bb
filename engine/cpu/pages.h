// Memory that is mapped straight from the operating system. It is zeroed, committed only when
// touched, and in huge pages where the system allows. Streaming weights and KV through small pages
// would miss the TLB every 4 KiB.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <mutex>
#include <span>

#include "core/base/status.h"
#include "engine/backend.h"

namespace rekindle::cpu {

StatusOr<std::unique_ptr<HostMemory>> MapPages(int64_t size_bytes);

// Maps memory for KV blocks, which are handed out from its start. Clearing a page at its first
// touch takes about as long as reading it from a fast disk, so the first 256 MiB are committed now.
// The first long prompts after a restart then do not wait for that, and a large cache still starts
// at once.
StatusOr<std::unique_ptr<HostMemory>> MapBlockPages(int64_t size_bytes);

// Lays allocations end to end in large regions, so that those smaller than a huge page share one. A
// region is unmapped when the last allocation in it is released. Thread-safe.
class Arena {
 public:
  // The memory is zeroed, and aligned to a cache line.
  StatusOr<std::shared_ptr<std::byte>> Allocate(int64_t size_bytes);

 private:
  std::mutex mutex_;
  std::weak_ptr<HostMemory> region_;
  std::span<std::byte> unused_;  // The end of `region_`.
};

}  // namespace rekindle::cpu
