#include "net/client/proxy.h"

#include <arpa/inet.h>

#include <array>
#include <bitset>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "core/base/machine.h"

namespace rekindle {
namespace {

std::optional<ProxySetting> InEitherCase(const std::string& name) {
  for (const std::string& variable : {name, absl::AsciiStrToUpper(name)}) {
    if (const auto value = EnvironmentVariable(variable.c_str())) return {{variable, *value}};
  }
  return std::nullopt;
}

// Returns an IP address as a string of 32 or 128 binary digits, or an empty string if `text` is not
// an address.
std::string AddressBits(std::string text) {
  if (text.starts_with('[') && text.ends_with(']')) text = text.substr(1, text.size() - 2);
  const bool v6 = text.find(':') != std::string::npos;
  std::array<unsigned char, 16> bytes{};
  if (inet_pton(v6 ? AF_INET6 : AF_INET, text.c_str(), bytes.data()) != 1) return "";
  std::string bits;
  for (int i = 0; i < (v6 ? 16 : 4); ++i) bits += std::bitset<8>(bytes[i]).to_string();
  return bits;
}

bool InRange(const std::string& address_bits, const std::string& entry) {
  const std::pair<std::string, std::string> parts = absl::StrSplit(entry, '/');
  const std::string range_bits = AddressBits(parts.first);
  size_t prefix = range_bits.size();
  if (!parts.second.empty() && !absl::SimpleAtoi(parts.second, &prefix)) return false;
  return range_bits.size() == address_bits.size() &&
         address_bits.starts_with(range_bits.substr(0, prefix));
}

bool Exempts(std::string entry, const std::string& host, int port) {
  if (entry == "*") return true;
  const std::string address_bits = AddressBits(host);
  const std::string port_suffix = ":" + std::to_string(port);
  if (!address_bits.empty()) return entry == host + port_suffix || InRange(address_bits, entry);
  entry.erase(0, entry.find_first_not_of("*."));
  return ("." + host).ends_with("." + entry) || ("." + host + port_suffix).ends_with("." + entry);
}

}  // namespace

std::optional<ProxySetting> ProxyFor(const std::string& scheme, const std::string& host, int port) {
  std::optional<ProxySetting> proxy = InEitherCase(scheme + "_proxy");
  if (!proxy) proxy = InEitherCase("all_proxy");
  if (!proxy) return std::nullopt;
  const std::string exempt =
      EnvironmentVariable("no_proxy").value_or(EnvironmentVariable("NO_PROXY").value_or(""));
  for (const auto entry : absl::StrSplit(exempt, absl::ByAnyChar(", "), absl::SkipEmpty())) {
    if (Exempts(absl::AsciiStrToLower(entry), host, port)) return std::nullopt;
  }
  if (proxy->url.find("://") == std::string::npos) proxy->url.insert(0, "http://");
  return proxy;
}

}  // namespace rekindle
