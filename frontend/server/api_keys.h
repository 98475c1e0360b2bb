#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>
#include <string_view>

#include "core/base/status.h"

namespace rekindle {

// Which tenant each key belongs to. It keeps only the keys' hashes, so the time that a lookup takes
// says nothing of them.
class ApiKeys {
 public:
  // No error repeats a key.
  Status AddTenant(const std::string& tenant);
  Status AddKey(const std::string& tenant, std::string_view key);

  std::optional<std::string> TenantOf(std::string_view key) const;
  const std::set<std::string>& tenants() const { return tenants_; }

 private:
  std::set<std::string> tenants_;
  std::map<std::string, std::string> tenant_by_hash_;
};

}  // namespace rekindle
