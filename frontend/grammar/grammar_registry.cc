#include "frontend/grammar/grammar_registry.h"

#include <utility>

namespace rekindle {

GrammarRegistry& GrammarRegistry::Shared() {
  // The registry is never destroyed, because threads may still use it while the process exits.
  static auto* const registry = new GrammarRegistry({});
  return *registry;
}

StatusOr<std::shared_ptr<const Grammar>> GrammarRegistry::Add(
    const std::string& tenant, std::shared_ptr<const Grammar> grammar) {
  const std::string_view encoded = grammar->Encode();
  const std::lock_guard lock(mutex_);
  if (std::shared_ptr<const Grammar> known = Find(tenant, encoded)) return known;

  const auto found = accounts_.find(tenant);
  const size_t held = found == accounts_.end() ? 0 : found->second.size_bytes;
  const bool crowded = size_bytes_ + encoded.size() > limits_.total_bytes;
  const size_t limit = crowded ? limits_.reserved_bytes : limits_.tenant_bytes;
  if (held + encoded.size() > limit) {
    return ResourceExhausted(
        "the compiled schemas of this tenant's requests in progress would take over {} MiB; try "
        "again when some have ended",
        limit >> 20);
  }

  const Grammar* const pointer = grammar.get();
  std::shared_ptr<const Grammar> counted(
      pointer, [this, tenant, grammar = std::move(grammar)](const Grammar*) mutable {
        Remove(tenant, grammar->Encode());
        grammar.reset();
      });
  Account& account = accounts_[tenant];
  // An equal grammar may have expired without its deleter having removed it yet.
  account.grammars.erase(encoded);
  account.grammars.emplace(encoded, counted);
  account.latest = encoded;
  account.latest_grammar = counted;
  account.size_bytes += encoded.size();
  size_bytes_ += encoded.size();
  return counted;
}

StatusOr<std::shared_ptr<const Grammar>> GrammarRegistry::AddEncoded(const std::string& tenant,
                                                                     std::string_view encoded) {
  {
    const std::lock_guard lock(mutex_);
    if (std::shared_ptr<const Grammar> known = Find(tenant, encoded)) return known;
  }
  ASSIGN_OR_RETURN(Grammar grammar, Grammar::Decode(encoded));
  return Add(tenant, std::make_shared<const Grammar>(std::move(grammar)));
}

std::shared_ptr<const Grammar> GrammarRegistry::Find(const std::string& tenant,
                                                     std::string_view encoded) {
  const auto found = accounts_.find(tenant);
  if (found == accounts_.end()) return nullptr;
  Account& account = found->second;
  if (encoded.empty() || encoded != account.latest) {
    const auto known = account.grammars.find(encoded);
    if (known == account.grammars.end()) return nullptr;
    account.latest = known->first;
    account.latest_grammar = known->second;
  }
  return account.latest_grammar.lock();
}

void GrammarRegistry::Remove(const std::string& tenant, std::string_view encoded) {
  const std::lock_guard lock(mutex_);
  Account& account = accounts_.at(tenant);
  const auto entry = account.grammars.find(encoded);
  if (entry != account.grammars.end() && entry->first.data() == encoded.data()) {
    account.grammars.erase(entry);
  }
  if (account.latest.data() == encoded.data()) account.latest = {};
  size_bytes_ -= encoded.size();
  account.size_bytes -= encoded.size();
  if (account.size_bytes == 0) accounts_.erase(tenant);
}

}  // namespace rekindle
