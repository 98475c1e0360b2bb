#include "core/base/file.h"

#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstdio>
#include <fstream>
#include <memory>
#include <system_error>

namespace rekindle {

StatusOr<std::string> ReadFile(const std::filesystem::path& path) {
  const std::unique_ptr<FILE, int (*)(FILE*)> file(std::fopen(path.c_str(), "rbe"), std::fclose);
  if (!file) return ErrnoError(errno, path.native());
  std::string bytes;
  std::array<char, 1 << 16> chunk{};
  while (const size_t size = std::fread(chunk.data(), 1, chunk.size(), file.get())) {
    bytes.append(chunk.data(), size);
  }
  if (std::ferror(file.get()) != 0) return ErrnoError(errno, path.native());
  return bytes;
}

StatusOr<std::string> ReadTextFile(const std::filesystem::path& path) {
  ASSIGN_OR_RETURN(std::string text, ReadFile(path));
  RETURN_IF_ERROR(RefuseLfsPointer(path, text));
  if (text.find('\0') == std::string::npos) return text;
  return InvalidArgument("{}: has NUL bytes, as UTF-16 does; save it as UTF-8", path.native());
}

Status SaveFile(const std::filesystem::path& path, std::string_view bytes) {
  std::ofstream file(path, std::ios::binary);
  file << bytes << std::flush;
  return file ? OkStatus() : ErrnoError(errno, path.native());
}

Status CheckWritable(const std::filesystem::path& path) {
  std::error_code ignored;
  if (std::filesystem::is_directory(path, ignored)) return ErrnoError(EISDIR, path.native());
  if (access(path.c_str(), W_OK) == 0) return OkStatus();
  if (errno == ENOENT && access((path.parent_path() / ".").c_str(), W_OK) == 0) return OkStatus();
  return ErrnoError(errno, path.native());
}

bool ExistsOrIsSymlink(const std::filesystem::path& path) {
  std::error_code error;
  return std::filesystem::symlink_status(path, error).type() !=
         std::filesystem::file_type::not_found;
}

Status RefuseLfsPointer(const std::filesystem::path& path, std::string_view start) {
  if (!start.starts_with("version https://git-lfs")) return OkStatus();
  return FailedPrecondition("{}: a Git LFS pointer, not the file itself; run `git lfs pull`",
                            path.native());
}

}  // namespace rekindle
