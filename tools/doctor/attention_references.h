// Says which kernels of attention and of recurrent layers to time, and how long other systems take.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "core/base/status.h"
#include "engine/models/example_hybrid.h"
#include "tools/doctor/step_timer.h"

namespace rekindle::doctor {

// One kernel in one step. It is the first operation called `op_name` in a model of this shape.
struct TimedAttention {
  std::string title;  // Names the kernel and its sizes, but not the step.
  HybridShape shape;
  std::string_view op_name;
  StepShape step;
  std::optional<double> reference_ms{};  // The fastest backend's time.
};

// Returns each kind of kernel at a real model's sizes, in each of `steps`.
std::vector<TimedAttention> UsualAttention(const std::vector<StepShape>& steps, KvType kv_type);

// Reads the files of `--compare-attention`, or the attention_*.csv and gdn_*.csv files of a folder.
// Attention is set against the column for `kv_type`. Rows that prefill several prompts at once are
// left out. An error names the file and the line.
StatusOr<std::vector<TimedAttention>> ReadTimedAttention(
    const std::vector<std::filesystem::path>& paths, KvType kv_type);

}  // namespace rekindle::doctor
