// Each fuzz target gives arbitrary bytes to one of our parsers, and crashes if the parser breaks
// one of its guarantees. scripts/fuzz drives the targets with libFuzzer, and the tests drive them
// with a seeded mutator.
#pragma once

#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace rekindle::fuzz {

struct Target {
  std::string_view name;
  bool (*run)(std::string_view input);  // Returns whether the parser accepted the input.
  // Returns inputs that the parser accepts. It may read files, by paths from the project's root.
  std::vector<std::string> (*seeds)();
};

Target Answer();
Target CacheFile();
Target Cluster();
Target ModelConfigFile();
Target QuantizedWeights();
Target RateLimit();
Target Safetensors();
Target Schema();
Target Template();
Target TokenizerFile();
Target TraceFile();

inline std::vector<Target> Targets() {
  return {Answer(),           CacheFile(),     Cluster(),     ModelConfigFile(),
          QuantizedWeights(), RateLimit(),     Safetensors(), Schema(),
          Template(),         TokenizerFile(), TraceFile()};
}

// Returns the parts of `input` before and after its first NUL.
inline std::pair<std::string_view, std::string_view> Halves(std::string_view input) {
  const size_t at = input.find('\0');
  if (at == std::string_view::npos) return {input, {}};
  return {input.substr(0, at), input.substr(at + 1)};
}

}  // namespace rekindle::fuzz
