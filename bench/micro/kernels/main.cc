// Rekindle's side of scripts/bench-cpu:
//   bench_kernels MODEL_FOLDER 16bit|fp8|int4 THREADS [SIMD_TARGET]
//
// Its first line of JSON gives the model's sizes and costs. It then answers each line of JSON on
// its input with one on its output, so that a driver can alternate it with another engine.
//   {"read_bytes": N}
//       Measures the CPU's peak arithmetic rate, and its rate of reading a buffer of N bytes.
//   {"sequences": [[token, ...], ...], "begin": B, "end": E, "slice": S}
//       Computes tokens [B, E) of every sequence. A step takes S tokens of each, and samples one.
//       B is 0, or the E of the last request that began at 0, whose sequences had the same lengths.
//   {"tokens": [token, ...], "logits_file": PATH}
//       Writes the logits after each token to the file, as FP32 of [tokens][vocab].
//   {"logits_file": PATH}
//       Writes the last step's logits in the same way.
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <fstream>
#include <iostream>
#include <map>
#include <nlohmann/json.hpp>
#include <numeric>

#include "absl/strings/numbers.h"
#include "bench/micro/exit_code.h"
#include "engine/check/blocking.h"
#include "engine/cpu/cpu_device.h"
#include "engine/cpu/cpu_weight.h"
#include "engine/models/model_config.h"
#include "engine/program/costs.h"
#include "engine/weights/load_model.h"
#include "tools/doctor/cpu_ceilings.h"

namespace rekindle {
namespace {

using Json = nlohmann::json;
using Sequences = std::vector<std::vector<Token>>;

constexpr int kBlocks = 512;
constexpr int kStreams = 16;
constexpr int kStepSlices = 256;

StatusOr<Json> MeasureLimits(Device& device, int64_t read_bytes, int threads) {
  ASSIGN_OR_RETURN(const auto memory, device.AllocateHost(read_bytes));
  std::ranges::fill(memory->bytes(), std::byte{1});
  return Json{{"flops_per_s", MeasureFlopsPerSecond(threads)},
              {"bytes_per_s", MeasureReadBytesPerSecond(memory->bytes(), threads)}};
}

// Each sequence has two states. The second receives all that follows the tokens that were computed
// from position 0, so the first stays as it is, and the same request can be made again.
StatusOr<Step> PlanStep(const CacheShape& shape, const Sequences& sequences, int request_begin,
                        int begin, int end) {
  Step step;
  BlockId first_page = 0;
  for (const std::vector<Token>& tokens : sequences) {
    if (begin < 0 || begin >= end || end > std::ssize(tokens)) {
      return InvalidArgument("a sequence of {} has no tokens [{}, {})", tokens.size(), begin, end);
    }
    Slice& slice = step.slices.emplace_back();
    slice.position = begin;
    slice.tokens.assign(tokens.begin() + begin, tokens.begin() + end);
    slice.sample.emplace();
    AssignPages(shape, slice, [&](int n) { return first_page + n; });
    first_page += PagesOfSequence(shape, static_cast<int>(tokens.size()));
    if (request_begin > 0) std::iota(slice.state_to.begin(), slice.state_to.end(), first_page);
    if (begin > request_begin) slice.state_from = slice.state_to;
    first_page += shape.state_pages;
  }
  return step;
}

StatusOr<Json> Compute(Backend& backend, const CacheShape& shape, const Json& request) {
  const Sequences sequences = request.at("sequences");
  const int first = request.at("begin");
  const int end = request.at("end");
  const int slice = request.at("slice");
  std::vector<Token> top_tokens;
  const auto start = std::chrono::steady_clock::now();
  for (int begin = first; begin < end; begin += slice) {
    ASSIGN_OR_RETURN(Step step,
                     PlanStep(shape, sequences, first, begin, std::min(end, begin + slice)));
    ASSIGN_OR_RETURN(const std::vector<SampledToken> drawn, RunAndWait(backend, std::move(step)));
    for (const SampledToken& sampled : drawn) top_tokens.push_back(sampled.token);
  }
  const std::chrono::duration<double> seconds = std::chrono::steady_clock::now() - start;
  return Json{{"seconds", seconds.count()}, {"top_tokens", top_tokens}};
}

StatusOr<Json> WriteLogits(Backend& backend, const CacheShape& shape, const Json& request) {
  const std::string path = request.at("logits_file");
  std::ofstream file(path, std::ios::binary);
  const auto write_last_step = [&] {
    const std::vector<float> logits = backend.ReadLogits();
    file.write(reinterpret_cast<const char*>(logits.data()),
               std::ssize(std::as_bytes(std::span(logits))));
  };
  const auto tokens = request.value("tokens", std::vector<Token>());
  const int count = static_cast<int>(tokens.size());
  if (count == 0) write_last_step();
  // A slice cannot continue the state of another slice of its step.
  const int step_tokens = shape.state_pages > 0 ? 1 : kStepSlices;
  for (int begin = 0; begin < count; begin += step_tokens) {
    const int end = std::min(count, begin + step_tokens);
    RETURN_IF_ERROR(RunAndWait(backend, StepOfEachToken(tokens, begin, end, shape)).status());
    write_last_step();
  }
  if (!file.flush()) return Internal("cannot write {}", path);
  return Json::object();
}

StatusOr<Json> Answer(Device& device, Backend& backend, const CacheShape& shape, int threads,
                      const Json& request) {
  if (request.contains("logits_file")) return WriteLogits(backend, shape, request);
  if (request.contains("sequences")) return Compute(backend, shape, request);
  return MeasureLimits(device, request.at("read_bytes"), threads);
}

// Returns how much less a step of one token reads because BF16 matrices are trimmed.
int64_t TrimmedDecodeBytes(const Model& model) {
  int64_t saved = 0;
  for (const Op& op : model.program.ops) {
    if (std::holds_alternative<op::Embed>(op)) continue;
    const auto* experts = std::get_if<op::Experts>(&op);
    const int used = experts == nullptr ? 1 : model.program.values[experts->routing].width / 2;
    for (const WeightId id : WeightsRead(op)) {
      const Weight& weight = model.program.weights[id];
      const auto& floats = static_cast<const cpu::CpuWeight&>(*model.weights[id]).floats;
      if (!floats || !floats->trimmed_base) continue;
      saved += (WeightBytes(weight) - floats->size_bytes) / weight.matrices() * used;
    }
  }
  return saved;
}

// Returns the costs that the class Loaded in ours.py describes.
Json DescribeCosts(const Model& model) {
  const Program& program = model.program;
  const ProgramCosts costs = CostsOf(program);
  Program for_every_token = program;
  std::erase_if(for_every_token.ops, [&](const Op& op) {
    return program.values[ValuesWritten(op).back()].sampled_rows_only;
  });
  const int64_t token_flops = CostsOf(for_every_token).flops_per_token;
  Json layers = Json::array();
  for (const Op& op : program.ops) {
    const auto* attention = std::get_if<op::Attention>(&op);
    if (attention == nullptr) continue;
    const KvGroup& group = program.kv[attention->group];
    layers.push_back(
        {{"window", group.window_tokens},
         {"kv_bytes", group.layer_bytes() / kBlockTokens},
         {"flops", attention->only_sampled_rows_matter ? 0 : 4 * group.query_width()}});
  }
  const StateGroup& state = program.kv.state;
  // An element of a state is at least decayed, updated and read, which takes five operations.
  const int64_t state_flops = int64_t{5} * state.layers * state.key_size * state.value_width();
  const auto is_packed = [](const auto& entry) { return entry.first != WeightFormat::kFloat; };
  return {{"parameters", costs.parameters},
          {"packed_bytes", costs.weight_bytes},
          {"decode_bytes", costs.decode_weight_bytes - TrimmedDecodeBytes(model)},
          {"is_packed", std::ranges::any_of(costs.weight_bytes_by_format, is_packed)},
          {"token_flops", token_flops},
          {"sample_flops", costs.flops_per_token - token_flops},
          {"attention", layers},
          {"state_bytes", state.bytes()},
          {"state_flops", state_flops}};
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
  Json greeting = DescribeCosts(model);
  greeting.update({{"target", target},
                   {"resident_bytes", ResidentBytes() - resident_before},
                   {"load_seconds", seconds.count()}});
  const CacheShape shape = model.program.kv.shape();
  const int pages =
      kBlocks * (shape.full_pages + shape.window_pages) + 2 * kStreams * shape.state_pages;
  const BackendLimits limits = {.blocks = pages,
                                .step_tokens = 2048,
                                .step_slices = kStepSlices,
                                .context_tokens = config.max_context_tokens,
                                .threads = threads};
  ASSIGN_OR_RETURN(const auto backend, device->NewBackend(model, limits));
  std::cout << greeting << std::endl;
  for (std::string line; std::getline(std::cin, line);) {
    ASSIGN_OR_RETURN(const Json reply,
                     Answer(*device, *backend, shape, threads, Json::parse(line)));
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
