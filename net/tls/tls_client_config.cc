#include "net/tls/tls_client_config.h"

#include <openssl/err.h>
#include <openssl/pem.h>
#include <openssl/ssl.h>

#include <vector>

namespace rekindle {
namespace {

using Certificate = std::shared_ptr<X509>;

std::shared_ptr<BIO> Reader(const std::string& text) {
  return {BIO_new_mem_buf(text.data(), static_cast<int>(text.size())), BIO_free};
}

// Refuses an encrypted key. OpenSSL's default callback would ask for the password on the terminal.
int NoPassword(char* /*buffer*/, int /*size*/, int /*writing*/, void* /*data*/) { return -1; }

std::vector<Certificate> ParseCertificates(const std::string& pem) {
  const std::shared_ptr<BIO> reader = Reader(pem);
  std::vector<Certificate> certificates;
  while (X509* one = PEM_read_bio_X509(reader.get(), nullptr, NoPassword, nullptr)) {
    certificates.emplace_back(one, X509_free);
  }
  ERR_clear_error();
  return certificates;
}

struct ParsedTrust final : TlsClientConfig {
  bool verifies() const override { return verify; }

  void Configure(SSL_CTX* context) const override {
    if (!authorities.empty()) {
      X509_STORE* store = X509_STORE_new();
      // This lets an intermediate certificate be the trust anchor.
      X509_STORE_set_flags(store, X509_V_FLAG_PARTIAL_CHAIN);
      for (const Certificate& authority : authorities) X509_STORE_add_cert(store, authority.get());
      SSL_CTX_set_cert_store(context, store);
    }
    if (chain.empty()) return;
    SSL_CTX_use_certificate(context, chain[0].get());
    SSL_CTX_use_PrivateKey(context, key.get());
    for (size_t i = 1; i < chain.size(); ++i) SSL_CTX_add1_chain_cert(context, chain[i].get());
  }

  bool verify = true;
  std::vector<Certificate> authorities;
  std::vector<Certificate> chain;
  std::shared_ptr<EVP_PKEY> key;
};

}  // namespace

StatusOr<std::shared_ptr<const TlsClientConfig>> TlsClientConfig::Parse(
    const TlsClientOptions& options) {
  auto trust = std::make_shared<ParsedTrust>();
  trust->verify = options.verify;
  trust->authorities = ParseCertificates(options.authorities_pem);
  if (trust->authorities.empty() && !options.authorities_pem.empty()) {
    return InvalidArgument("the certificate authority is not a PEM certificate");
  }
  if (options.certificate_pem.empty() && options.key_pem.empty()) return trust;

  trust->chain = ParseCertificates(options.certificate_pem);
  if (trust->chain.empty()) return InvalidArgument("the client certificate is missing or not PEM");
  trust->key = {
      PEM_read_bio_PrivateKey(Reader(options.key_pem).get(), nullptr, NoPassword, nullptr),
      EVP_PKEY_free};
  const bool matches =
      trust->key && X509_check_private_key(trust->chain[0].get(), trust->key.get());
  ERR_clear_error();
  if (!trust->key) return InvalidArgument("the client key is missing, encrypted or not PEM");
  if (!matches) return InvalidArgument("the client key does not belong to the client certificate");
  return trust;
}

}  // namespace rekindle
