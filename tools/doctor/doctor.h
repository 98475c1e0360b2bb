// Checks a machine's kernels and measures it; docs/doctor.md describes the report.
#pragma once

#include <filesystem>
#include <iosfwd>
#include <optional>
#include <vector>

#include "core/base/status.h"
#include "engine/cuda/gpu.h"

namespace rekindle::doctor {

struct Options {
  std::vector<GpuInfo> gpus;                   // All are checked, and the first is measured.
  int threads = 1;                             // For the CPU, which is taken if there is no GPU.
  std::optional<std::filesystem::path> model;  // A folder; by default, random weights.
  KvType kv_type = KvType::k16Bit;
  std::vector<std::filesystem::path> nvme_dirs;
  std::vector<std::filesystem::path> references;
  std::optional<std::filesystem::path> profile;  // Where to write one, for the simulator.
  bool small = false;                            // Shapes so small that the figures say nothing.
};

// Writes each line as soon as it is known. Fails if a kernel, a device or a disk does; a rate that
// is merely low is no failure.
Status RunDoctor(const Options& options, std::ostream& out);

}  // namespace rekindle::doctor
