// Implements the server's side of TLS 1.2 and later. It turns bytes into bytes, and the caller owns
// the socket.
#pragma once

#include <filesystem>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "core/base/status.h"

struct ssl_ctx_st;
struct ssl_st;

namespace rekindle {

// Holds what a server proves its identity with: a certificate chain and its key, or a cluster's
// tokens. It is immutable, and so thread-safe.
class TlsIdentity {
 public:
  // Both files are PEM, and may be the same one. An error names the file.
  static StatusOr<TlsIdentity> Load(const std::filesystem::path& chain,
                                    const std::filesystem::path& key);
  // Only a client that has one of `tokens` can connect; see cluster_tls.h.
  static TlsIdentity ForCluster(const std::vector<std::string>& tokens);

  bool is_for_cluster() const { return is_for_cluster_; }

 private:
  friend class TlsSession;
  std::shared_ptr<ssl_ctx_st> context_;
  bool is_for_cluster_ = false;
};

// The TLS state of one connection. It may outlive its identity. Both methods append to `wire` the
// bytes that must be sent to the client. Not thread-safe.
class TlsSession {
 public:
  enum class Input {
    kOk,
    kEnded,  // The client will send no more, but may still be reading.
    kPlainHttp,
    kHandshakeFailed,
    kBroken,
  };

  explicit TlsSession(const TlsIdentity& identity);

  // Takes `bytes` from the client, and appends to `text` whatever can now be decrypted.
  Input Receive(std::string_view bytes, std::string& text, std::string& wire);
  // Encrypts `text`, and if `last` is set, tells the client that nothing follows. Call it only
  // after Receive() has given some text.
  void Send(std::string_view text, bool last, std::string& wire);

 private:
  void TakeOutput(std::string& wire);

  std::unique_ptr<ssl_st, void (*)(ssl_st*)> ssl_;
  bool is_established_ = false;
};

}  // namespace rekindle
