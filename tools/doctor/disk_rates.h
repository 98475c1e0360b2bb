#pragma once

#include <cstdint>
#include <filesystem>

#include "core/base/status.h"
#include "engine/backend.h"

namespace rekindle::doctor {

// A disk's rates in bytes a second.
struct DiskRates {
  double write = 0;
  double read = 0;
};

// Writes about `size_bytes` of block files from `device`'s host memory, as the cache does, and
// reads them back. The files lie in a new folder inside `folder`, which is removed afterwards.
StatusOr<DiskRates> MeasureDisk(const std::filesystem::path& folder, Device& device,
                                int64_t block_bytes, int64_t size_bytes);

}  // namespace rekindle::doctor
