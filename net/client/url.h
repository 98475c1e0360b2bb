#pragma once

#include <string>
#include <string_view>

#include "core/base/status.h"

namespace rekindle {

struct HttpUrl {
  bool is_tls = false;
  std::string authority;  // As written, for the Host header.
  std::string host;       // Without an IPv6 address's brackets.
  int port = 0;
  std::string path;  // Empty, or with a slash at its start and none at its end.
};

// "[http[s]://]host[:port][/path]". An error does not repeat the text, which may hold a password.
StatusOr<HttpUrl> ParseHttpUrl(std::string_view text);

}  // namespace rekindle
