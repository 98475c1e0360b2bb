#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>
#include <string_view>

#include "core/base/status.h"

namespace rekindle {

// Maps API keys to their tenants. It stores only the hashes of the keys, so the time that a lookup
// takes reveals nothing about them. Once it is filled, any number of threads may read it.
class ApiKeys {
 public:
  // The errors of these two never contain a key.
  Status AddTenant(const std::string& tenant);
  Status AddKey(const std::string& tenant, std::string_view key);

  std::optional<std::string> TenantOf(std::string_view key) const;
  const std::set<std::string>& tenants() const { return tenants_; }

 private:
  std::set<std::string> tenants_;
  std::map<std::string, std::string> tenant_by_hash_;
};

}  // namespace rekindle
