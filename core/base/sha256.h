#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>

struct evp_md_ctx_st;

namespace rekindle {

// Computes a SHA-256 digest incrementally. Call Finish() or FinishHex() only once. Not thread-safe.
class Sha256 {
 public:
  Sha256();

  Sha256& Add(std::span<const std::byte> bytes);
  // Adds the length as eight little-endian bytes and then `bytes`, so ("ab", "c") and ("a", "bc")
  // differ.
  Sha256& AddField(std::span<const std::byte> bytes);
  Sha256& AddField(std::string_view text) { return AddField(std::as_bytes(std::span(text))); }

  std::array<uint8_t, 32> Finish();
  std::string FinishHex();

 private:
  std::unique_ptr<evp_md_ctx_st, void (*)(evp_md_ctx_st*)> context_;
};

}  // namespace rekindle
