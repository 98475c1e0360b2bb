#include "net/tls/cluster_tls.h"

#include <openssl/hmac.h>
#include <openssl/sha.h>
#include <openssl/ssl.h>

#include <algorithm>
#include <cstring>
#include <memory>
#include <string_view>

#include "absl/strings/escaping.h"
#include "core/base/status.h"

namespace rekindle {
namespace {

struct PreSharedKey {
  std::string identity;  // It is sent in the clear, and tells a server which of its keys to use.
  std::string secret;
};
using Keys = std::vector<PreSharedKey>;

std::string Derive(std::string_view label, const std::string& token) {
  std::string digest(SHA256_DIGEST_LENGTH, '\0');
  REKINDLE_CHECK(HMAC(EVP_sha256(), label.data(), static_cast<int>(label.size()),
                      reinterpret_cast<const unsigned char*>(token.data()), token.size(),
                      reinterpret_cast<unsigned char*>(digest.data()), nullptr) != nullptr);
  return digest;
}

// Returns the index of the application data slot in which an OpenSSL context owns its keys.
int KeysSlot() {
  static const int slot = SSL_CTX_get_ex_new_index(
      0, nullptr, nullptr, nullptr,
      [](auto, void* keys, auto, auto, auto, auto) { delete static_cast<Keys*>(keys); });
  return slot;
}

const Keys& KeysOf(const SSL* session) {
  return *static_cast<const Keys*>(SSL_CTX_get_ex_data(SSL_get_SSL_CTX(session), KeysSlot()));
}

unsigned CopySecret(const PreSharedKey& key, unsigned char* secret, unsigned room) {
  REKINDLE_CHECK(key.secret.size() <= room);
  std::ranges::copy(key.secret, secret);
  return key.secret.size();
}

unsigned OfferKey(SSL* session, const char* /*hint*/, char* identity, unsigned identity_room,
                  unsigned char* secret, unsigned secret_room) {
  const PreSharedKey& key = KeysOf(session).front();
  REKINDLE_CHECK(key.identity.size() < identity_room);
  std::memcpy(identity, key.identity.c_str(), key.identity.size() + 1);
  return CopySecret(key, secret, secret_room);
}

// If the client names no known key, the handshake fails, since the server has no certificate to
// fall back on.
unsigned FindKey(SSL* session, const char* identity, unsigned char* secret, unsigned secret_room) {
  const Keys& keys = KeysOf(session);
  const auto key = std::ranges::find(keys, identity, &PreSharedKey::identity);
  return key == keys.end() ? 0 : CopySecret(*key, secret, secret_room);
}

void SetUp(SSL_CTX* context, const std::vector<std::string>& tokens) {
  REKINDLE_CHECK(context != nullptr && !tokens.empty());
  auto keys = std::make_unique<Keys>();
  for (const std::string& token : tokens) {
    keys->push_back({absl::BytesToHexString(Derive("rekindle cluster identity", token)),
                     Derive("rekindle cluster key", token)});
  }
  REKINDLE_CHECK(SSL_CTX_set_ex_data(context, KeysSlot(), keys.release()) == 1);
  REKINDLE_CHECK(SSL_CTX_set_min_proto_version(context, TLS1_3_VERSION) == 1);
  // OpenSSL uses SHA-256 with the keys that the callbacks supply, so the cipher suite must too.
  REKINDLE_CHECK(SSL_CTX_set_ciphersuites(context, "TLS_AES_128_GCM_SHA256") == 1);
  // With one fixed group, nodes agree on a quick key exchange whatever their OpenSSL configurations
  // say.
  REKINDLE_CHECK(SSL_CTX_set1_groups_list(context, "P-256") == 1);
  SSL_CTX_clear_options(context, SSL_OP_ALLOW_NO_DHE_KEX);
}

}  // namespace

void SetUpClusterClient(SSL_CTX* context, const std::string& token) {
  SetUp(context, {token});
  SSL_CTX_set_psk_client_callback(context, OfferKey);
  // A server may ignore the key and show a certificate. The context trusts none, so that fails.
  SSL_CTX_set_verify(context, SSL_VERIFY_PEER, nullptr);
}

void SetUpClusterServer(SSL_CTX* context, const std::vector<std::string>& tokens) {
  SetUp(context, tokens);
  SSL_CTX_set_psk_server_callback(context, FindKey);
  // A session ticket would let a client in after its token has been withdrawn.
  SSL_CTX_set_num_tickets(context, 0);
}

}  // namespace rekindle
