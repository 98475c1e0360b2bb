#pragma once

#include <algorithm>
#include <cstdint>
#include <filesystem>
#include <iterator>
#include <random>
#include <string>
#include <vector>

#include "core/block_key.h"

namespace rekindle {

// Returns the keys of a prompt of `blocks` full blocks. Prompts of different tenants share none.
inline std::vector<BlockKey> Chain(const std::string& tenant, int blocks,
                                   const std::string& salt = "") {
  std::vector<BlockKey> keys;
  ExtendBlockKeys(tenant, salt, std::vector<Token>(static_cast<size_t>(blocks) * kBlockTokens),
                  keys);
  return keys;
}

// Returns bytes that differ from key to key and from place to place.
inline std::string ContentOf(const BlockKey& key, int64_t size_bytes) {
  std::seed_seq seed(key.bytes.begin(), key.bytes.end());
  std::minstd_rand random(seed);
  std::string bytes(size_bytes, '\0');
  for (char& byte : bytes) byte = static_cast<char>(random() >> 8);
  return bytes;
}

// Lists the files with an extension, at any depth. It works even while the folder is being changed.
inline std::vector<std::filesystem::path> FilesUnder(const std::filesystem::path& folder,
                                                     const std::string& extension) {
  std::vector<std::filesystem::path> files;
  std::error_code gone;
  for (const auto& entry : std::filesystem::directory_iterator(folder, gone)) {
    if (entry.path().extension() == extension) files.push_back(entry.path());
    if (!entry.is_directory(gone) || entry.is_symlink(gone)) continue;
    std::ranges::copy(FilesUnder(entry.path(), extension), std::back_inserter(files));
  }
  return files;
}

}  // namespace rekindle
