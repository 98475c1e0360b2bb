#include "net/client/url.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"

namespace rekindle {
namespace {

Status SplitAuthority(HttpUrl& url) {
  url.host = url.authority;
  url.port = url.is_tls ? 443 : 80;
  if (const size_t colon = url.host.rfind(':');
      colon != std::string::npos && !url.host.ends_with(']')) {
    if (!absl::SimpleAtoi(url.host.substr(colon + 1), &url.port) || url.port < 1 ||
        url.port > 65535) {
      return InvalidArgument("the URL's port must be a number from 1 to 65535");
    }
    url.host.resize(colon);
  }
  if (url.host.starts_with('[') && url.host.ends_with(']')) {
    url.host = url.host.substr(1, url.host.size() - 2);
  }
  return url.host.empty() ? InvalidArgument("the URL names no host") : OkStatus();
}

}  // namespace

StatusOr<HttpUrl> ParseHttpUrl(std::string_view text) {
  if (!std::ranges::all_of(text, absl::ascii_isgraph)) {
    return InvalidArgument("the URL holds a space or another character that needs escaping");
  }
  if (text.find_first_of("@?#") != std::string_view::npos) {
    return InvalidArgument("the URL may have no user, query or fragment");
  }
  HttpUrl url;
  if (const size_t end = text.find("://"); end != std::string_view::npos) {
    const std::string scheme = absl::AsciiStrToLower(std::string(text.substr(0, end)));
    if (scheme != "http" && scheme != "https") {
      return InvalidArgument("the URL must start with http:// or https://");
    }
    url.is_tls = scheme == "https";
    text.remove_prefix(end + 3);
  }
  url.authority = text.substr(0, text.find('/'));
  url.path = text.substr(url.authority.size());
  while (url.path.ends_with('/')) url.path.pop_back();
  RETURN_IF_ERROR(SplitAuthority(url));
  return url;
}

}  // namespace rekindle
