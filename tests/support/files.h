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

// Returns the folder of a trained model that scripts/test downloads and names in `variable`. By
// default it is SmolLM2-135M-Instruct. Throws, failing the test, if that variable is not set.
std::filesystem::path RealModelFolder(const std::string& variable = "REKINDLE_TEST_MODEL");

}  // namespace rekindle
