#pragma once

#include <string>
#include <string_view>

#include "core/base/status.h"

namespace rekindle {

struct HttpUrl {
  bool is_tls = false;
  std::string authority;  // The host and port as they were written, for the Host header.
  std::string host;       // An IPv6 address has no brackets here.
  int port = 0;
  std::string path;  // It is empty, or else starts with a slash and does not end with one.
};

// Parses "[http[s]://]host[:port][/path]". An error does not repeat the text, which may hold a
// password.
StatusOr<HttpUrl> ParseHttpUrl(std::string_view text);

}  // namespace rekindle
