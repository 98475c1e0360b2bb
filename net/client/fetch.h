// A blocking HTTP and HTTPS client, for what is not on a request's path. Thread-safe. It honours
// the proxy variables (see proxy.h), and OpenSSL's SSL_CERT_FILE and SSL_CERT_DIR.
#pragma once

#include <cstddef>
#include <map>
#include <memory>
#include <stop_token>
#include <string>
#include <string_view>

#include "absl/time/time.h"
#include "core/base/status.h"
#include "net/tls/tls_client_config.h"

namespace rekindle {

struct FetchRequest {
  std::string method = "GET";
  std::string url;
  // Names are in lower case. "authorization" is not sent on after a redirect to another origin.
  std::map<std::string, std::string> headers;
  std::string body;
  // Null: the system's authorities, and no client certificate.
  std::shared_ptr<const TlsClientConfig> tls;
  // Fails the request, or a read of its body, at once.
  std::stop_token stop;
  // If false, a redirect to another origin is the response.
  bool may_leave_origin = true;
  // How long the connection may stay silent.
  absl::Duration stall_timeout = absl::Seconds(30);
};

// A response whose head has arrived. The body is received only as fast as it is read, and
// destruction closes the connection. Not thread-safe.
class FetchResponse {
 public:
  virtual ~FetchResponse() = default;

  virtual int status() const = 0;
  // Empty if it is absent.
  virtual std::string Header(const std::string& name) const = 0;

  // The next piece of the body, valid until the next call; empty at the end.
  virtual StatusOr<std::string_view> Read() = 0;
  StatusOr<std::string> ReadAll(size_t max_size_bytes);
};

// Any HTTP status is a response. The network's failures are Unavailable. No message holds a
// header, a query or a password.
StatusOr<std::unique_ptr<FetchResponse>> Fetch(FetchRequest request);

// `text` as one segment of a URL's path.
std::string PercentEncode(const std::string& text);

}  // namespace rekindle
