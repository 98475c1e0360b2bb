// Usage: bench_tokenize TOKENIZER.json TEXT...
// Encodes each text once, and prints the seconds that took, then the tokens' count and sum.
#include <fmt/core.h>

#include <numeric>

#include "bench/micro/exit_code.h"
#include "core/base/clock.h"
#include "core/base/file.h"
#include "frontend/tokenizer/tokenizer.h"

namespace rekindle {
namespace {

Status Run(std::span<char*> files) {
  if (files.size() < 2) return InvalidArgument("usage: bench_tokenize TOKENIZER.json TEXT...");
  ASSIGN_OR_RETURN(const std::string json, ReadTextFile(files[0]));
  ASSIGN_OR_RETURN(const auto tokenizer, Tokenizer::FromJson(json));
  absl::Duration took;
  size_t count = 0;
  int64_t sum = 0;
  for (const char* file : files.subspan(1)) {
    ASSIGN_OR_RETURN(const std::string text, ReadFile(file));
    const absl::Time start = MonotonicNow();
    ASSIGN_OR_RETURN(const auto tokens, tokenizer->Encode(text, /*add_special_tokens=*/false));
    took += MonotonicNow() - start;
    count += tokens.size();
    sum = std::accumulate(tokens.begin(), tokens.end(), sum);
  }
  fmt::print("{} {} {}\n", absl::ToDoubleSeconds(took), count, sum);
  return OkStatus();
}

}  // namespace
}  // namespace rekindle

int main(int argc, char** argv) {
  return rekindle::ExitCode(rekindle::Run({argv + 1, argv + argc}));
}
