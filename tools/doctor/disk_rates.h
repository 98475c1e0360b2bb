#pragma once

#include <cstdint>
#include <filesystem>

#include "core/base/status.h"
#include "engine/backend.h"

namespace rekindle::doctor {

// Bytes a second.
struct DiskRates {
  double write = 0;
  double read = 0;
};

// Writes about `size_bytes` of block files, as the cache does and from `device`'s host memory, and
// reads them back. They lie in a new folder inside `folder`, which is then removed.
StatusOr<DiskRates> MeasureDisk(const std::filesystem::path& folder, Device& device,
                                int64_t block_bytes, int64_t size_bytes);

}  // namespace rekindle::doctor
