#include "net/tls/tls_session.h"

#include <openssl/err.h>
#include <openssl/ssl.h>

#include <array>

#include "core/base/file.h"
#include "net/tls/cluster_tls.h"

namespace rekindle {
namespace {

std::string TakeReason() {
  const char* reason = ERR_reason_error_string(ERR_peek_error());
  ERR_clear_error();
  return reason == nullptr ? "unknown error" : reason;
}

// Refuses an encrypted key. OpenSSL's default callback would ask for the passphrase on the
// terminal.
int NoPassphrase(char* /*buffer*/, int /*size*/, int /*writing*/, void* was_asked) {
  *static_cast<bool*>(was_asked) = true;
  return -1;
}

}  // namespace

StatusOr<TlsIdentity> TlsIdentity::Load(const std::filesystem::path& chain,
                                        const std::filesystem::path& key) {
  // The files are read here only to get good error messages, which OpenSSL lacks for system errors.
  RETURN_IF_ERROR(ReadFile(chain).status());
  RETURN_IF_ERROR(ReadFile(key).status());
  ERR_clear_error();
  TlsIdentity identity;
  identity.context_.reset(SSL_CTX_new(TLS_server_method()), SSL_CTX_free);
  SSL_CTX* const context = identity.context_.get();
  if (context == nullptr) return Internal("cannot set TLS up: {}", TakeReason());
  SSL_CTX_set_min_proto_version(context, TLS1_2_VERSION);
  SSL_CTX_set_options(context, SSL_OP_NO_RENEGOTIATION);
  SSL_CTX_set_mode(context, SSL_MODE_RELEASE_BUFFERS);
  bool is_encrypted = false;
  SSL_CTX_set_default_passwd_cb(context, NoPassphrase);
  SSL_CTX_set_default_passwd_cb_userdata(context, &is_encrypted);
  if (SSL_CTX_use_PrivateKey_file(context, key.c_str(), SSL_FILETYPE_PEM) != 1) {
    const std::string reason = TakeReason();
    if (is_encrypted) return InvalidArgument("{} has a passphrase; remove it", key.native());
    return InvalidArgument("{} holds no private key in PEM form: {}", key.native(), reason);
  }
  if (SSL_CTX_use_certificate_chain_file(context, chain.c_str()) != 1) {
    return InvalidArgument("{} holds no usable certificate in PEM form: {}", chain.native(),
                           TakeReason());
  }
  SSL_CTX_set_default_passwd_cb_userdata(context, nullptr);
  if (SSL_CTX_check_private_key(context) != 1) {
    ERR_clear_error();
    return InvalidArgument("{} is not the key of the first certificate in {}", key.native(),
                           chain.native());
  }
  return identity;
}

TlsIdentity TlsIdentity::ForCluster(const std::vector<std::string>& tokens) {
  TlsIdentity identity;
  identity.context_.reset(SSL_CTX_new(TLS_server_method()), SSL_CTX_free);
  SetUpClusterServer(identity.context_.get(), tokens);
  identity.is_for_cluster_ = true;
  return identity;
}

TlsSession::TlsSession(const TlsIdentity& identity)
    : ssl_(SSL_new(identity.context_.get()), SSL_free) {
  REKINDLE_CHECK(ssl_ != nullptr);
  SSL_set_bio(ssl_.get(), BIO_new(BIO_s_mem()), BIO_new(BIO_s_mem()));
  SSL_set_accept_state(ssl_.get());
}

TlsSession::Input TlsSession::Receive(std::string_view bytes, std::string& text,
                                      std::string& wire) {
  ERR_clear_error();
  BIO_write(SSL_get_rbio(ssl_.get()), bytes.data(), static_cast<int>(bytes.size()));
  std::array<char, SSL3_RT_MAX_PLAIN_LENGTH> buffer;
  int size = 0;
  while ((size = SSL_read(ssl_.get(), buffer.data(), buffer.size())) > 0) {
    text.append(buffer.data(), size);
  }
  const int error = SSL_get_error(ssl_.get(), size);
  if (ERR_GET_REASON(ERR_peek_error()) == SSL_R_HTTP_REQUEST) return Input::kPlainHttp;
  TakeOutput(wire);
  is_established_ |= SSL_is_init_finished(ssl_.get()) == 1;
  if (error == SSL_ERROR_WANT_READ) return Input::kOk;
  if (error == SSL_ERROR_ZERO_RETURN) return Input::kEnded;
  return is_established_ ? Input::kBroken : Input::kHandshakeFailed;
}

void TlsSession::Send(std::string_view text, bool last, std::string& wire) {
  const size_t records = text.size() / SSL3_RT_MAX_PLAIN_LENGTH + 1;
  wire.reserve(wire.size() + text.size() + records * SSL3_RT_SEND_MAX_ENCRYPTED_OVERHEAD);
  // The BIO is in memory and takes any amount, so a write fails only on a session that is about to
  // be closed. The text goes in one record at a time, because the BIO keeps room for the most that
  // it has ever held.
  for (size_t start = 0; start < text.size(); start += SSL3_RT_MAX_PLAIN_LENGTH) {
    const std::string_view record = text.substr(start, SSL3_RT_MAX_PLAIN_LENGTH);
    size_t written = 0;
    SSL_write_ex(ssl_.get(), record.data(), record.size(), &written);
    TakeOutput(wire);
  }
  if (last) SSL_shutdown(ssl_.get());
  TakeOutput(wire);
}

void TlsSession::TakeOutput(std::string& wire) {
  BIO* const output = SSL_get_wbio(ssl_.get());
  const size_t start = wire.size();
  wire.resize(start + BIO_ctrl_pending(output));
  BIO_read(output, wire.data() + start, static_cast<int>(wire.size() - start));
}

}  // namespace rekindle
