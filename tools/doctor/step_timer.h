// Times synthetic steps and block transfers on any device.
#pragma once

#include <string>

#include "absl/time/time.h"
#include "core/base/status.h"
#include "engine/backend.h"

namespace rekindle::doctor {

// Describes one step, which decodes a token for each of `streams` and computes a slice of one
// prompt. Either part may be absent.
struct StepShape {
  static StepShape Decode(int streams, int context) { return {streams, context}; }
  static StepShape Prefill(int tokens) { return {.prompt_tokens = tokens}; }
  // Returns the mean step of `streams` clients that each send a new prompt when an answer ends.
  static StepShape ClosedLoop(int streams, int input_tokens, int output_tokens);

  std::string Name() const;
  int tokens() const { return streams + prompt_tokens; }

  int streams = 0;
  int context = 0;  // The length of each stream, including its new token.
  int prompt_tokens = 0;
  int prompt_position = 0;
  int input_tokens = 0;  // These two are set only for a closed loop.
  int output_tokens = 0;
  float top_p = 0;             // Zero means greedy sampling.
  bool counts_tokens = false;  // If set, the tokens are 0, 1, 2 and so on, and not random.
};

// The rates of copying whole KV blocks, in bytes a second.
struct LinkRates {
  double to_device = 0;
  double to_host = 0;
};

struct StepTimer {
  // Returns the time from one step's end to the next, with the pipeline kept full as an engine
  // keeps it. It fails with kResourceExhausted if the step's KV does not fit.
  StatusOr<absl::Duration> Time(const Model& model, const StepShape& step_shape) const;

  StatusOr<LinkRates> MeasureLink(const Model& model, int64_t size_bytes) const;

  Device& device;
  int threads = 1;
  absl::Duration min_time;  // The least time that each measurement takes.
};

}  // namespace rekindle::doctor
