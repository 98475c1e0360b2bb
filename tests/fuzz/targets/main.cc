// libFuzzer's entry points. The variable FUZZ_TARGET names the target, and its seeds are written to
// the folder that FUZZ_SEEDS names.
#include <algorithm>
#include <cstdint>
#include <filesystem>

#include "core/base/machine.h"
#include "tests/fuzz/targets/targets.h"
#include "tests/support/files.h"

namespace {
rekindle::fuzz::Target target;
}

extern "C" int LLVMFuzzerInitialize(int* /*argc*/, char*** /*argv*/) {
  using namespace rekindle;
  const std::vector<fuzz::Target> targets = fuzz::Targets();
  const std::string name = EnvironmentVariable("FUZZ_TARGET").value_or("");
  const auto named = std::ranges::find(targets, name, &fuzz::Target::name);
  REKINDLE_CHECK(named != targets.end());
  target = *named;
  if (const auto folder = EnvironmentVariable("FUZZ_SEEDS")) {
    int number = 0;
    for (const std::string& seed : target.seeds()) {
      WriteFile(std::filesystem::path(*folder) / fmt::format("seed-{}", ++number), seed);
    }
  }
  return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  target.run({reinterpret_cast<const char*>(data), size});
  return 0;
}
