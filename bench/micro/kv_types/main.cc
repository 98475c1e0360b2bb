// Compares 8-bit KV with 16-bit KV in one run:
//   bench_kv_types cpu|cuda MODEL_FOLDER [TOKENS TEXT]...
// Given texts, it prints the perplexity of each one's first TOKENS tokens. Otherwise it prints
// sizes and speeds.
#include <algorithm>
#include <array>

#include "absl/strings/numbers.h"
#include "agent/cache/files/block_file.h"
#include "bench/micro/exit_code.h"
#include "bench/micro/kv_types/fidelity.h"
#include "core/base/file.h"
#include "core/base/machine.h"
#include "engine/cpu/cpu_device.h"
#include "engine/cuda/loader.h"
#include "engine/models/model_config.h"
#include "engine/weights/load_model.h"
#include "frontend/tokenizer/tokenizer.h"
#include "tools/doctor/step_timer.h"

namespace rekindle {
namespace {

using doctor::StepShape;

constexpr int kRounds = 15;

struct Sides {
  std::unique_ptr<Device> device;
  Model wide;
  Model compact;
};

StatusOr<Sides> Load(bool on_gpu, const std::filesystem::path& folder) {
  Sides sides;
  ASSIGN_OR_RETURN(const ModelConfig config, ReadModelConfig(folder, {.kv_type = KvType::k8Bit}));
  if (on_gpu) {
    ASSIGN_OR_RETURN(sides.device, OpenGpu(0, KernelsUsedBy(config.program)));
  } else {
    sides.device = NewCpuDevice();
  }
  ASSIGN_OR_RETURN(const StoredWeights stored, OpenWeights(folder));
  ASSIGN_OR_RETURN(sides.compact,
                   LoadModel(config.program, config.quantization, stored, *sides.device));
  sides.wide = sides.compact;
  sides.wide.program.kv.set_type(KvType::k16Bit);
  return sides;
}

void PrintSizes(const Sides& sides) {
  const auto print = [](std::string_view name, int64_t wide, int64_t compact) {
    fmt::print("{}: {} bytes with 16 bits, {} with 8: {:.3f} times as many fit\n", name, wide,
               compact, static_cast<double>(wide) / static_cast<double>(compact));
  };
  const int64_t wide = sides.wide.program.kv.page_bytes();
  const int64_t compact = sides.compact.program.kv.page_bytes();
  print("a block on the device", wide, compact);
  print("a block in host memory", PaddedBytes(wide), PaddedBytes(compact));
  print("a block's file", BlockFileBytes(wide), BlockFileBytes(compact));
}

// The two KV types take turns, and each goes first in every other round. This prints their medians,
// and the quartiles of their ratio.
Status PrintSpeed(const Sides& sides, const StepShape& workload) {
  const doctor::StepTimer stopwatch = {*sides.device, UsableCores(), absl::Milliseconds(150)};
  std::array<double, kRounds> wide_ms, compact_ms, gains;
  for (int round = 0; round < kRounds; ++round) {
    for (const bool is_compact : {round % 2 == 0, round % 2 == 1}) {
      ASSIGN_OR_RETURN(const absl::Duration time,
                       stopwatch.Time(is_compact ? sides.compact : sides.wide, workload));
      (is_compact ? compact_ms : wide_ms)[round] = absl::ToDoubleMilliseconds(time);
    }
    gains[round] = wide_ms[round] / compact_ms[round];
  }
  for (auto* rounds : {&wide_ms, &compact_ms, &gains}) std::ranges::sort(*rounds);
  fmt::print("{}: {:.1f} ms with 16 bits, {:.1f} with 8: {:.2f} times as fast ({:.2f} to {:.2f})\n",
             workload.Name(), wide_ms[kRounds / 2], compact_ms[kRounds / 2], gains[kRounds / 2],
             gains[kRounds / 4], gains[3 * kRounds / 4]);
  return OkStatus();
}

Status PrintFidelity(const Sides& sides, const Tokenizer& tokenizer, const std::string& most,
                     const std::string& file) {
  int count = 0;
  if (!absl::SimpleAtoi(most, &count) || count < 2) {
    return InvalidArgument("\"{}\" is not a count of two tokens or more", most);
  }
  ASSIGN_OR_RETURN(const std::string text, ReadFile(file));
  ASSIGN_OR_RETURN(std::vector<Token> tokens, tokenizer.Encode(text, true));
  if (std::ssize(tokens) < count) {
    return InvalidArgument("{} has {} tokens, not {}", file, tokens.size(), count);
  }
  tokens.resize(count);
  ASSIGN_OR_RETURN(const Fidelity result, MeasureFidelity(*sides.device, sides.wide, sides.compact,
                                                          tokens, UsableCores()));
  fmt::print(
      "{}, {} tokens: perplexity {:.3f} with 16 bits, {:.3f} with 8 ({:+.3f}%); divergence "
      "{:.5f}; same top token {:.1f}%\n",
      file, count, result.baseline_perplexity, result.perplexity,
      100 * (result.perplexity / result.baseline_perplexity - 1), result.divergence,
      100 * result.same_top_token);
  return OkStatus();
}

Status Main(const std::vector<std::string>& arguments) {
  if (arguments.empty() || arguments.size() % 2 != 0 ||
      (arguments[0] != "cpu" && arguments[0] != "cuda")) {
    return InvalidArgument("usage: bench_kv_types cpu|cuda MODEL_FOLDER [TOKENS TEXT]...");
  }
  const std::filesystem::path folder = arguments[1];
  ASSIGN_OR_RETURN(const Sides sides, Load(arguments[0] == "cuda", folder));
  if (arguments.size() == 2) {
    PrintSizes(sides);
    for (const StepShape& workload :
         {StepShape::Decode(1, 512), StepShape::Decode(1, 8192), StepShape::Decode(16, 512),
          StepShape::Decode(16, 2048), StepShape::Prefill(512)}) {
      RETURN_IF_ERROR(PrintSpeed(sides, workload));
    }
    return OkStatus();
  }
  ASSIGN_OR_RETURN(const std::string json, ReadTextFile(folder / "tokenizer.json"));
  ASSIGN_OR_RETURN(const auto tokenizer, Tokenizer::FromJson(json));
  for (size_t i = 2; i < arguments.size(); i += 2) {
    RETURN_IF_ERROR(PrintFidelity(sides, *tokenizer, arguments[i], arguments[i + 1]));
  }
  return OkStatus();
}

}  // namespace
}  // namespace rekindle

int main(int argc, char** argv) {
  return rekindle::ExitCode(rekindle::Main({argv + 1, argv + argc}));
}
