#include "cli/flags/api_flags.h"

#include <cstddef>

namespace rekindle {
namespace {

// Adapts `type`, which must accept no negative value, to a setting of the type size_t.
template <typename T>
FlagType<size_t> Unsigned(const FlagType<T>& type) {
  const auto parse = [type](const std::string& text) -> StatusOr<size_t> {
    ASSIGN_OR_RETURN(const T value, type.parse(text));
    return static_cast<size_t>(value);
  };
  return {type.placeholder, parse,
          [type](size_t value) { return type.format(static_cast<T>(value)); }};
}

// These limit what the API's clients may send, and how slowly they may send it.
std::vector<Flag> LimitFlags(ApiSettings& to) {
  ServerLimits& server = to.server_limits;
  RequestLimits& request = to.request_limits;
  const FlagType<size_t> count = Unsigned(IntegerValue(1));
  const FlagType<absl::Duration> timeout = TimeValue(absl::Milliseconds(100));
  return {
      {"max-body-size", server.max_body_bytes, Unsigned(SizeValue(kKiB, kGiB)),
       "The largest request body; more gets a 413"},
      {"max-header-size", server.max_header_bytes, Unsigned(SizeValue(kKiB, kLargestHeaderBytes)),
       "The largest total of a request's headers; more gets a 431"},
      {"max-json-depth", request.json_depth,
       Unsigned(IntegerValue(4, RequestLimits::kLargestJsonDepth)), "Levels of nesting in a body"},
      {"max-json-values", request.json_values, count, "Values in a body"},
      {"max-messages", request.messages, count, "Messages in a chat"},
      {"max-connections", server.max_connections, count,
       "Connections open at once; more get a 429"},
      {"idle-timeout", server.idle_timeout, timeout, "Closes a connection that has no request"},
      {"client-timeout", server.client_timeout, timeout,
       "How long a client may take to send a request (plus 1s per 16 KiB), or pause in reading"},
      {"max-template-steps", request.rendering.steps, count,
       "Steps that the chat template may take for one request"},
      {"max-template-memory", request.rendering.memory_bytes, Unsigned(SizeValue(kMiB)),
       "Memory that the chat template may use for one request"},
  };
}

}  // namespace

std::vector<Flag> ApiFlags(ApiSettings& to) {
  std::vector<Flag> flags = {
      {"host", to.host, TextValue("ADDRESS"), "The address to listen on"},
      {"port", to.port, PortValue(), "The API's port; 0 picks a free one"},
      {"metrics-port", to.metrics_port, PortValue(), "Moves /metrics off the API's port"},
      {"drain-timeout", to.drain_timeout, TimeValue(), "How long requests may run on at shutdown"},
      {"api-keys", to.api_keys, PathValue("FILE"), "A YAML map of tenants to their keys"},
      SwitchFlag("open-api", to.open_api, "Allows a --host other than loopback without --api-keys"),
      {"metrics-token-file", to.metrics_token_file, PathValue("FILE"),
       "The bearer token with which a scrape sees each tenant's series"},
      {"request-log", to.request_log, PathValue("FILE"),
       "A JSON line for each request; - is standard output"},
      {"tls-cert", to.tls_cert, PathValue("FILE"), "Serves the API over HTTPS with this PEM chain"},
      {"tls-key", to.tls_key, PathValue("FILE"),
       "The private key of --tls-cert [in the same file]"},
  };
  AppendFlags(flags, LimitFlags(to));
  return flags;
}

Flag ClusterTokenFlag(ApiSettings& to) {
  return {"cluster-token-file", to.cluster_token_file, PathValue("FILE"),
          "The secret between controllers and agents; required off loopback"};
}

}  // namespace rekindle
