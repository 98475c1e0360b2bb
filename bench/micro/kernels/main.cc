// Rekindle's side of scripts/bench-cpu:
//   bench_kernels MODEL_FOLDER 16bit|fp8|int4 THREADS [SIMD_TARGET]
//
// Its first line of JSON gives the sizes of the weights. It then answers each line of JSON on its
// input with one on its output, so that a driver can alternate it with another engine.
//   {"read_bytes": N}
//       Measures the CPU's peak arithmetic rate, and its rate of reading a buffer of N bytes.
//   {"sequences": [[token, ...], ...], "begin": B, "end": E, "slice": S}
//       Computes tokens [B, E) of every sequence. A step takes S tokens of each, and samples one.
//       The tokens before B must have been computed by an earlier request of the same lengths.
//   {"tokens": [token, ...], "logits_file": PATH}
//       Writes the logits after each token to the file, as FP32 of [tokens][vocab].
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <fstream>
#include <iostream>
#include <map>
#include <nlohmann/json.hpp>

#include "absl/strings/numbers.h"
#include "bench/micro/exit_code.h"
#include "bench/micro/kv_types/fidelity.h"
#include "engine/check/blocking.h"
#include "engine/cpu/cpu_device.h"
#include "engine/models/model_config.h"
#include "engine/program/costs.h"
#include "engine/weights/load_model.h"
#include "tools/doctor/cpu_ceilings.h"

namespace rekindle {
namespace {

using Json = nlohmann::json;
using Sequences = std::vector<std::vector<Token>>;

constexpr int kBlocks = 512;
constexpr int kStepSlices = 256;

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

StatusOr<Json> Compute(Backend& backend, const Json& request) {
  const Sequences sequences = request.at("sequences");
  const int end = request.at("end");
  const int slice = request.at("slice");
  std::vector<SampledToken> drawn;
  const auto start = std::chrono::steady_clock::now();
  for (int begin = request.at("begin"); begin < end; begin += slice) {
    ASSIGN_OR_RETURN(Step step, PlanStep(sequences, begin, std::min(end, begin + slice)));
    ASSIGN_OR_RETURN(drawn, RunAndWait(backend, std::move(step)));
  }
  const std::chrono::duration<double> seconds = std::chrono::steady_clock::now() - start;
  std::vector<Token> next;
  for (const SampledToken& sampled : drawn) next.push_back(sampled.token);
  return Json{{"seconds", seconds.count()}, {"next", next}};
}

StatusOr<Json> WriteLogits(Backend& backend, const Json& request) {
  const std::vector<Token> tokens = request.at("tokens");
  const std::string path = request.at("logits_file");
  const int count = static_cast<int>(tokens.size());
  std::ofstream file(path, std::ios::binary);
  for (int begin = 0; begin < count; begin += kStepSlices) {
    ASSIGN_OR_RETURN(const std::vector<float> logits,
                     LogitsOf(backend, tokens, begin, std::min(count, begin + kStepSlices)));
    file.write(reinterpret_cast<const char*>(logits.data()),
               std::ssize(std::as_bytes(std::span(logits))));
  }
  if (!file.flush()) return Internal("cannot write {}", path);
  return Json::object();
}

StatusOr<Json> Answer(Device& device, Backend& backend, int threads, const Json& request) {
  if (request.contains("logits_file")) return WriteLogits(backend, request);
  if (request.contains("sequences")) return Compute(backend, request);
  return MeasureLimits(device, request.at("read_bytes"), threads);
}

int64_t ResidentBytes() {
  int64_t mapped_pages = 0, resident_pages = 0;
  std::ifstream("/proc/self/statm") >> mapped_pages >> resident_pages;
  return resident_pages * sysconf(_SC_PAGESIZE);
}

Status Serve(const std::string& folder, const ModelOptions& options, int threads,
             const std::string& target) {
  ASSIGN_OR_RETURN(const auto device, NewCpuDevice(target));
  ASSIGN_OR_RETURN(const ModelConfig config, ReadModelConfig(folder, options));
  ASSIGN_OR_RETURN(const StoredWeights stored, OpenWeights(folder));
  const int64_t resident_before = ResidentBytes();
  const auto start = std::chrono::steady_clock::now();
  ASSIGN_OR_RETURN(const Model model,
                   LoadModel(config.program, config.quantization, stored, *device));
  const std::chrono::duration<double> seconds = std::chrono::steady_clock::now() - start;
  const ProgramCosts costs = CostsOf(model.program);
  const Json greeting = {{"target", target},
                         {"parameters", costs.parameters},
                         {"packed_bytes", costs.weight_bytes},
                         {"resident_bytes", ResidentBytes() - resident_before},
                         {"decode_bytes", costs.decode_weight_bytes},
                         {"load_seconds", seconds.count()}};
  const BackendLimits limits = {.blocks = kBlocks,
                                .step_tokens = 2048,
                                .step_slices = kStepSlices,
                                .context_tokens = config.max_context_tokens,
                                .threads = threads};
  ASSIGN_OR_RETURN(const auto backend, device->NewBackend(model, limits));
  std::cout << greeting << std::endl;
  for (std::string line; std::getline(std::cin, line);) {
    ASSIGN_OR_RETURN(const Json reply, Answer(*device, *backend, threads, Json::parse(line)));
    std::cout << reply << std::endl;
  }
  return OkStatus();
}

Status Main(const std::vector<std::string>& arguments) {
  const std::map<std::string, std::optional<QuantizeTo>> weights = {
      {"16bit", std::nullopt}, {"fp8", QuantizeTo::kFp8}, {"int4", QuantizeTo::kInt4}};
  int threads = 0;
  if (arguments.size() < 3 || arguments.size() > 4 || !weights.contains(arguments[1]) ||
      !absl::SimpleAtoi(arguments[2], &threads)) {
    return InvalidArgument(
        "usage: bench_kernels MODEL_FOLDER 16bit|fp8|int4 THREADS [SIMD_TARGET]");
  }
  try {
    return Serve(arguments[0], {.quantize = weights.at(arguments[1])}, threads,
                 arguments.size() == 4 ? arguments[3] : CpuTargets()[0]);
  } catch (const Json::exception& error) {
    return InvalidArgument("bad request: {}", error.what());
  }
}

}  // namespace
}  // namespace rekindle

int main(int argc, char** argv) {
  return rekindle::ExitCode(rekindle::Main({argv + 1, argv + argc}));
}
