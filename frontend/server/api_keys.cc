#include "frontend/server/api_keys.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "core/base/sha256.h"
#include "frontend/tokenizer/unicode.h"

namespace rekindle {
namespace {

constexpr size_t kMaxTenantBytes = 128;

std::string HashOf(std::string_view key) { return Sha256().AddField(key).FinishHex(); }

}  // namespace

Status ApiKeys::AddTenant(const std::string& tenant) {
  if (tenant.empty() || tenant.size() > kMaxTenantBytes) {
    return InvalidArgument("a tenant's name must have 1 to {} bytes", kMaxTenantBytes);
  }
  // The name becomes a label of metrics, and Prometheus drops a whole scrape if one label is not
  // UTF-8.
  if (!tokenizing::IsUtf8(tenant) || std::ranges::any_of(tenant, absl::ascii_iscntrl)) {
    return InvalidArgument("a tenant's name has a control character, or the file is not UTF-8");
  }
  if (!tenants_.insert(tenant).second) {
    return InvalidArgument("tenant \"{}\" is there twice; give it one list of keys", tenant);
  }
  return OkStatus();
}

Status ApiKeys::AddKey(const std::string& tenant, std::string_view key) {
  if (key.empty() || !std::ranges::all_of(key, absl::ascii_isgraph)) {
    return InvalidArgument(
        "a key is empty, or holds a space, a line break or a character beyond ASCII");
  }
  const std::string& owner = tenant_by_hash_.try_emplace(HashOf(key), tenant).first->second;
  if (owner == tenant) return OkStatus();
  return InvalidArgument("tenants \"{}\" and \"{}\" have the same key", owner, tenant);
}

std::optional<std::string> ApiKeys::TenantOf(std::string_view key) const {
  const auto found = tenant_by_hash_.find(HashOf(key));
  return found == tenant_by_hash_.end() ? std::nullopt : std::optional(found->second);
}

}  // namespace rekindle
