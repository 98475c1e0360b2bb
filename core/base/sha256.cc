#include "core/base/sha256.h"

#include <openssl/evp.h>

#include <bit>

#include "absl/strings/escaping.h"
#include "core/base/status.h"

namespace rekindle {

static_assert(std::endian::native == std::endian::little, "keys and files are little-endian");

Sha256::Sha256() : context_(EVP_MD_CTX_new(), EVP_MD_CTX_free) {
  // The algorithm is fetched once. OpenSSL 3 would otherwise look it up, under a lock, for every
  // block key.
  static const EVP_MD* const algorithm = EVP_MD_fetch(nullptr, "SHA256", nullptr);
  REKINDLE_CHECK(EVP_DigestInit_ex(context_.get(), algorithm, nullptr) == 1);
}

Sha256& Sha256::Add(std::span<const std::byte> bytes) {
  REKINDLE_CHECK(EVP_DigestUpdate(context_.get(), bytes.data(), bytes.size()) == 1);
  return *this;
}

Sha256& Sha256::AddField(std::span<const std::byte> bytes) {
  const uint64_t size = bytes.size();
  return Add(std::as_bytes(std::span(&size, 1))).Add(bytes);
}

std::array<uint8_t, 32> Sha256::Finish() {
  std::array<uint8_t, 32> digest{};
  REKINDLE_CHECK(EVP_DigestFinal_ex(context_.get(), digest.data(), nullptr) == 1);
  return digest;
}

std::string Sha256::FinishHex() {
  const std::array<uint8_t, 32> digest = Finish();
  return absl::BytesToHexString({reinterpret_cast<const char*>(digest.data()), digest.size()});
}

}  // namespace rekindle
