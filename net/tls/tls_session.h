// The server's side of TLS 1.2 and later, as bytes in and bytes out. No sockets.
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

// How a server proves who it is: by a certificate chain and its key, or by a cluster's tokens.
// Immutable.
class TlsIdentity {
 public:
  // Both files are PEM, and may be the same one. An error names the file.
  static StatusOr<TlsIdentity> Load(const std::filesystem::path& chain,
                                    const std::filesystem::path& key);
  // Only a client that has one of `tokens` can connect; see net/tls/cluster_tls.h.
  static TlsIdentity ForCluster(const std::vector<std::string>& tokens);

  bool is_for_cluster() const { return is_for_cluster_; }

 private:
  friend class TlsSession;
  std::shared_ptr<ssl_ctx_st> context_;
  bool is_for_cluster_ = false;
};

// One connection. It may outlive its identity. Bytes for the client are appended to `wire`.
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

  // Appends what `bytes` decrypt to, if anything yet, to `text`.
  Input Receive(std::string_view bytes, std::string& text, std::string& wire);
  // Only after Receive() has given text. If `last`, tells the client that nothing follows.
  void Send(std::string_view text, bool last, std::string& wire);

 private:
  void TakeOutput(std::string& wire);

  std::unique_ptr<ssl_st, void (*)(ssl_st*)> ssl_;
  bool is_established_ = false;
};

}  // namespace rekindle
