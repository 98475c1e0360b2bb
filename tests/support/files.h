#pragma once

#include <filesystem>
#include <string_view>

namespace rekindle {

// A new, empty folder, removed with all that it holds on destruction.
class TempFolder {
 public:
  TempFolder();
  TempFolder(const TempFolder&) = delete;
  TempFolder& operator=(const TempFolder&) = delete;
  ~TempFolder();

  const std::filesystem::path& path() const { return path_; }

 private:
  std::filesystem::path path_;
};

// Writes a file, and creates its folders too.
void WriteFile(const std::filesystem::path& path, std::string_view bytes);

// Returns the folder of SmolLM2-135M-Instruct, which scripts/test downloads and names in
// REKINDLE_TEST_MODEL. Throws, failing the test, if that variable is not set.
std::filesystem::path RealModelFolder();

}  // namespace rekindle
