#include "tests/support/files.h"

#include <cstdlib>
#include <fstream>
#include <stdexcept>
#include <string>

#include "core/base/status.h"

namespace rekindle {

TempFolder::TempFolder() {
  std::string name = std::filesystem::temp_directory_path() / "rekindle-test-XXXXXX";
  REKINDLE_CHECK(mkdtemp(name.data()) != nullptr);
  path_ = name;
}

TempFolder::~TempFolder() {
  std::error_code ignored;
  std::filesystem::remove_all(path_, ignored);
}

void WriteFile(const std::filesystem::path& path, std::string_view bytes) {
  std::filesystem::create_directories(path.parent_path());
  std::ofstream file(path, std::ios::binary);
  file << bytes << std::flush;
  REKINDLE_CHECK(file.good());
}

std::filesystem::path RealModelFolder(const std::string& variable) {
  const char* folder = std::getenv(variable.c_str());
  if (folder == nullptr) throw std::runtime_error(variable + " is not set; run scripts/test");
  return folder;
}

}  // namespace rekindle
