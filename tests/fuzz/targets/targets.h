// Each target gives any bytes to one of our parsers, and crashes if a promise of it is broken.
// libFuzzer drives them under scripts/fuzz, and a seeded mutator does in the tests.
#pragma once

#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace rekindle::fuzz {

struct Target {
  std::string_view name;
  bool (*run)(std::string_view input);  // Returns whether the parser accepted it.
  std::vector<std::string> (*seeds)();  // Accepted inputs. Paths start at the project's root.
};

Target Answer();
Target CacheFile();
Target Cluster();
Target RateLimit();
Target Safetensors();
Target Schema();
Target Template();
Target TokenizerFile();
Target TraceFile();

inline std::vector<Target> Targets() {
  return {Answer(), CacheFile(), Cluster(),       RateLimit(), Safetensors(),
          Schema(), Template(),  TokenizerFile(), TraceFile()};
}

// What comes before and after the first NUL.
inline std::pair<std::string_view, std::string_view> Halves(std::string_view input) {
  const size_t at = input.find('\0');
  if (at == std::string_view::npos) return {input, {}};
  return {input.substr(0, at), input.substr(at + 1)};
}

}  // namespace rekindle::fuzz
