// A blocking HTTP and HTTPS client, for downloads and the Kubernetes API. Work on the path of an
// inference request uses http_client.h instead. Thread-safe. It honours the proxy variables (see
// proxy.h), and OpenSSL's SSL_CERT_FILE and SSL_CERT_DIR.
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
  // If this is null, the system's authorities are trusted and there is no client certificate.
  std::shared_ptr<const TlsClientConfig> tls;
  // A stop makes the request, or a read of its body, fail at once.
  std::stop_token stop;
  // If this is false, a redirect to another origin is returned instead of followed.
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
  // Returns an empty string if the header is absent.
  virtual std::string Header(const std::string& name) const = 0;

  // Returns the next piece of the body, which is valid until the next call. An empty piece marks
  // the end.
  virtual StatusOr<std::string_view> Read() = 0;
  StatusOr<std::string> ReadAll(size_t max_size_bytes);
};

// Sends the request, and returns once the response's head has arrived, whatever its HTTP status. A
// network failure is Unavailable. No error message holds a header, a query or a password.
StatusOr<std::unique_ptr<FetchResponse>> Fetch(FetchRequest request);

// Encodes `text` as one segment of a URL's path.
std::string PercentEncode(const std::string& text);

}  // namespace rekindle
