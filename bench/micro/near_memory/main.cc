// Prints what a profile's near-memory unit does to the time and energy of decoding, as CSV, for
// each batch size and context that fits the device.
#include <fmt/core.h>

#include <cstdio>
#include <numeric>
#include <set>

#include "bench/micro/exit_code.h"
#include "bench/micro/near_memory/step_energy.h"
#include "tools/simulate/near_memory.h"

namespace rekindle {
namespace {

// The cost of laying out a prompt's KV for the unit is spread over this many tokens of an answer.
constexpr int kAnswerTokens = 128;

// Prints one row: the mean step of `batch` answers, each of which ends at `context` tokens.
void PrintAnswers(const HardwareProfile& hardware, int batch, int context) {
  Step step;
  for (int i = 0; i < batch; ++i) {
    Slice& slice = step.slices.emplace_back();
    slice.position = context - kAnswerTokens;
    slice.tokens = {0};
    slice.blocks.resize(BlocksFor(context));
    std::iota(slice.blocks.begin(), slice.blocks.end(), i * BlocksFor(context));
  }
  NearMemoryPlanner planner(hardware);
  double gpu_s = 0, near_s = 0, gpu_joules = 0, near_joules = 0;
  for (int token = 0; token < kAnswerTokens; ++token) {
    const OffloadPlan offload = planner.Plan(step);
    StepWork work;
    for (Slice& slice : step.slices) work.Add(slice.position++, 1);
    const double plain_s = hardware.step.Seconds(work, batch);
    gpu_s += plain_s;
    near_s += plain_s - offload.saved_s;
    gpu_joules += StepJoules(hardware, {}, plain_s);
    near_joules += StepJoules(hardware, offload, plain_s);
  }
  fmt::print("{},{},{:.4f},{:.4f},{:.4f},{:.4f}\n", batch, context, 1e3 * gpu_s / kAnswerTokens,
             1e3 * near_s / kAnswerTokens, gpu_joules / kAnswerTokens, near_joules / kAnswerTokens);
}

Status PrintTable(const std::string& profile) {
  ASSIGN_OR_RETURN(const HardwareProfile hardware, LoadHardware(profile));
  if (hardware.near_memory.kind == NearMemory::Kind::kNone) {
    return InvalidArgument("{} has no near-memory unit", profile);
  }
  if (hardware.near_memory.gpu_watts == 0) {
    return InvalidArgument("{} has no gpu-watts, which energy needs", profile);
  }
  constexpr int kMostRunning = 256;  // This is the default of --max-num-seqs.
  const int64_t room_tokens = hardware.device_cache / hardware.kv_bytes_per_token;
  fmt::print("batch,context,gpu_step_ms,near_step_ms,gpu_step_joules,near_step_joules\n");
  for (int64_t context = 2 * kAnswerTokens;
       context <= std::min(hardware.context_tokens, room_tokens); context *= 2) {
    const int most = static_cast<int>(std::min<int64_t>(kMostRunning, room_tokens / context));
    std::set<int> batches = {most};
    for (int batch = 1; batch < most; batch *= 2) batches.insert(batch);
    for (const int batch : batches) PrintAnswers(hardware, batch, static_cast<int>(context));
  }
  return OkStatus();
}

}  // namespace
}  // namespace rekindle

int main(int argc, char** argv) {
  if (argc != 2 || argv[1][0] == '-') {
    fmt::print(stderr, "usage: rekindle-near-memory PROFILE, a name such as mi100-pim or a file\n");
    return 2;
  }
  return rekindle::ExitCode(rekindle::PrintTable(argv[1]));
}
