// Rekindle's side of scripts/bench-cpu: bench_kernels MODEL_FOLDER THREADS [SIMD_TARGET].
//
// It answers each line of JSON on its input with one on its output, so that a driver can alternate
// it with another engine.
//   {"read_bytes": N}
//       Measures the CPU's peak arithmetic rate, and its rate of reading a buffer of N bytes.
//   {"sequences": [[token, ...], ...], "begin": B, "end": E, "slice": S}
//       Computes tokens [B, E) of every sequence. A step takes S tokens of each, and samples one.
//       The tokens before B must have been computed by an earlier request of the same lengths.
#include <algorithm>
#include <chrono>
#include <future>
#include <iostream>
#include <nlohmann/json.hpp>

#include "absl/strings/numbers.h"
#include "bench/micro/exit_code.h"
#include "engine/cpu/cpu_device.h"
#include "engine/models/transformer.h"
#include "tools/doctor/cpu_ceilings.h"

namespace rekindle {
namespace {

using Json = nlohmann::json;
using Sequences = std::vector<std::vector<Token>>;

StatusOr<Json> MeasureLimits(Device& device, int64_t read_bytes, int threads) {
  ASSIGN_OR_RETURN(const auto memory, device.AllocateHost(read_bytes));
  std::ranges::fill(memory->bytes(), std::byte{1});
  return Json{{"flops_per_s", MeasureFlopsPerSecond(threads)},
              {"bytes_per_s", MeasureReadBytesPerSecond(memory->bytes(), threads)}};
}

StatusOr<Step> PlanStep(const Sequences& sequences, int begin, int end) {
  Step step;
  BlockId next_block = 0;
  for (const std::vector<Token>& tokens : sequences) {
    if (begin < 0 || begin >= end || end > std::ssize(tokens)) {
      return InvalidArgument("a sequence of {} has no tokens [{}, {})", tokens.size(), begin, end);
    }
    Slice& slice = step.slices.emplace_back();
    slice.position = begin;
    slice.tokens.assign(tokens.begin() + begin, tokens.begin() + end);
    slice.blocks.resize(BlocksFor(static_cast<int>(tokens.size())));
    for (BlockId& block : slice.blocks) block = next_block++;
    slice.sample.emplace();
  }
  return step;
}

StatusOr<std::vector<SampledToken>> RunStep(Backend& backend, Step step) {
  std::promise<StatusOr<std::vector<SampledToken>>> promise;
  auto future = promise.get_future();
  backend.Run(std::move(step), [promise = std::move(promise)](auto result) mutable {
    promise.set_value(std::move(result));
  });
  return future.get();
}

StatusOr<Json> Compute(Backend& backend, const Json& request) {
  const Sequences sequences = request.at("sequences");
  const int end = request.at("end");
  const int slice = request.at("slice");
  std::vector<SampledToken> drawn;
  const auto start = std::chrono::steady_clock::now();
  for (int begin = request.at("begin"); begin < end; begin += slice) {
    ASSIGN_OR_RETURN(Step step, PlanStep(sequences, begin, std::min(end, begin + slice)));
    ASSIGN_OR_RETURN(drawn, RunStep(backend, std::move(step)));
  }
  const std::chrono::duration<double> seconds = std::chrono::steady_clock::now() - start;
  std::vector<Token> next;
  for (const SampledToken& sampled : drawn) next.push_back(sampled.token);
  return Json{{"seconds", seconds.count()}, {"next", next}};
}

Status Serve(const std::string& folder, int threads, const std::string& target) {
  ASSIGN_OR_RETURN(const auto device, NewCpuDevice(target));
  ASSIGN_OR_RETURN(const ModelConfig config, ReadModelConfig(folder));
  ASSIGN_OR_RETURN(const auto network, LoadTransformer(folder, config, *device));
  const BackendLimits limits = {.blocks = 512,
                                .step_tokens = 2048,
                                .step_slices = 256,
                                .context_tokens = config.max_context_tokens,
                                .threads = threads};
  ASSIGN_OR_RETURN(const auto backend, device->NewBackend(*network, limits));
  std::cout << Json{{"target", target}} << std::endl;
  for (std::string line; std::getline(std::cin, line);) {
    const Json request = Json::parse(line);
    ASSIGN_OR_RETURN(const Json reply,
                     request.contains("read_bytes")
                         ? MeasureLimits(*device, request.at("read_bytes"), threads)
                         : Compute(*backend, request));
    std::cout << reply << std::endl;
  }
  return OkStatus();
}

Status Main(const std::vector<std::string>& arguments) {
  int threads = 0;
  if (arguments.size() < 2 || arguments.size() > 3 || !absl::SimpleAtoi(arguments[1], &threads)) {
    return InvalidArgument("usage: bench_kernels MODEL_FOLDER THREADS [SIMD_TARGET]");
  }
  try {
    return Serve(arguments[0], threads, arguments.size() == 3 ? arguments[2] : CpuTargets()[0]);
  } catch (const Json::exception& error) {
    return InvalidArgument("bad request: {}", error.what());
  }
}

}  // namespace
}  // namespace rekindle

int main(int argc, char** argv) {
  return rekindle::ExitCode(rekindle::Main({argv + 1, argv + argc}));
}
