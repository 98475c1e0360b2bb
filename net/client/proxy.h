// Reads the environment variables that choose an HTTP proxy.
#pragma once

#include <optional>
#include <string>

namespace rekindle {

struct ProxySetting {
  std::string variable;  // The environment variable that named the proxy.
  std::string url;       // It always has a scheme, and may hold a password.
};

// Returns the proxy that <scheme>_proxy names, or else all_proxy. Each variable is tried in lower
// case and then in upper case. Returns nothing if no_proxy exempts the server. no_proxy is a list
// of "*", domains (which cover their subdomains), addresses and CIDR ranges; a domain or an IPv4
// address may have a port. `scheme` and `host` must be in lower case.
std::optional<ProxySetting> ProxyFor(const std::string& scheme, const std::string& host, int port);

}  // namespace rekindle
