// Implements `rekindle doctor`, which checks a machine's kernels and measures its speed.
#pragma once

#include <filesystem>
#include <iosfwd>
#include <optional>
#include <vector>

#include "core/base/status.h"
#include "engine/cuda/gpu.h"
#include "engine/weights/quantization.h"

namespace rekindle::doctor {

// What the report measures after the ceilings.
enum class Measures { kAll, kProducts, kAttention };

struct Options {
  std::vector<GpuInfo> gpus;  // Every GPU is checked, and the first is measured.
  int threads = 1;            // The threads of the CPU backend, which is used if `gpus` is empty.
  // The model's folder. Without one, the weights are random.
  std::optional<std::filesystem::path> model;
  KvType kv_type = KvType::k16Bit;
  std::optional<QuantizeTo> quantization;
  std::vector<std::filesystem::path> nvme_dirs;
  // CSV files of step times to compare with, or folders of such files.
  std::vector<std::filesystem::path> references;
  // The same for the times of single products and experts.
  std::vector<std::filesystem::path> product_references;
  // The same for attention and recurrent layers.
  std::vector<std::filesystem::path> attention_references;
  Measures measures = Measures::kAll;
  // Where to write a hardware profile for the simulator.
  std::optional<std::filesystem::path> profile;
  // Uses tiny shapes, which show that everything runs but give meaningless figures.
  bool small = false;
};

// Writes the report to `out`, each line as soon as it is known. It fails if a kernel, a device or a
// disk fails. A low rate is not a failure.
Status RunDoctor(const Options& options, std::ostream& out);

}  // namespace rekindle::doctor
