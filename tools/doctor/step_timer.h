// Steps to time, and their timing on any device.
#pragma once

#include <string>

#include "absl/time/time.h"
#include "core/base/status.h"
#include "engine/backend.h"

namespace rekindle::doctor {

// One step: a token for each of `streams`, and a slice of a prompt. Either may be absent.
struct StepShape {
  static StepShape Decode(int streams, int context) { return {streams, context}; }
  static StepShape Prefill(int tokens) { return {.prompt_tokens = tokens}; }
  // The mean step of `streams` clients, each of which sends its next prompt as an answer ends.
  static StepShape ClosedLoop(int streams, int input_tokens, int output_tokens);

  std::string Name() const;
  int tokens() const { return streams + prompt_tokens; }

  int streams = 0;
  int context = 0;  // Of each stream, with its new token.
  int prompt_tokens = 0;
  int prompt_position = 0;
  int input_tokens = 0;  // These two only for a closed loop.
  int output_tokens = 0;
  float top_p = 0;  // 0 draws greedily.
};

// Bytes a second, for whole KV blocks.
struct LinkRates {
  double to_device = 0;
  double to_host = 0;
};

struct StepTimer {
  // The time from one step's end to the next, with the pipeline kept full as an engine keeps it.
  // kResourceExhausted if the workload's KV does not fit.
  StatusOr<absl::Duration> Time(const Network& network, const StepShape& step_shape) const;

  StatusOr<LinkRates> MeasureLink(const Network& network, int64_t size_bytes) const;

  Device& device;
  int threads = 1;
  absl::Duration min_time;  // To spend on each measurement.
};

}  // namespace rekindle::doctor
