#pragma once

#include <cstddef>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <string_view>

#include "absl/container/flat_hash_map.h"
#include "frontend/grammar/grammar.h"

namespace rekindle {

// Holds the grammars of the requests in progress, and bounds their memory. A tenant's equal
// grammars are stored once, so they also share their automata. Tenants share nothing, so that no
// tenant can tell from the time that a mask takes what another has asked for.
//
// A grammar cannot be dropped while its request runs, so a new grammar that would exceed a limit is
// refused with kResourceExhausted. Thread-safe. The registry must outlive the grammars that it
// returns.
class GrammarRegistry {
 public:
  struct Limits {
    size_t tenant_bytes = size_t{64} << 20;
    // Once all tenants together hold `total_bytes`, each tenant's limit falls to `reserved_bytes`.
    size_t total_bytes = size_t{256} << 20;
    size_t reserved_bytes = size_t{4} << 20;
  };

  // Returns the registry that all the requests of this process share.
  static GrammarRegistry& Shared();

  explicit GrammarRegistry(Limits limits) : limits_(limits) {}

  // Returns `grammar`, or an equal one that the tenant already has. It counts against the tenant's
  // limit until the last copy of the returned pointer is destroyed.
  StatusOr<std::shared_ptr<const Grammar>> Add(const std::string& tenant,
                                               std::shared_ptr<const Grammar> grammar);
  // Works like Add(), but decodes `encoded` only if the tenant has no equal grammar yet.
  StatusOr<std::shared_ptr<const Grammar>> AddEncoded(const std::string& tenant,
                                                      std::string_view encoded);

 private:
  struct Account {
    // Each key is a view of its grammar's encoding.
    absl::flat_hash_map<std::string_view, std::weak_ptr<const Grammar>> grammars;
    // The grammar that was used last. The choices of a request arrive together with the same
    // grammar, and comparing its bytes is quicker than hashing them.
    std::string_view latest;
    std::weak_ptr<const Grammar> latest_grammar;
    size_t size_bytes = 0;
  };

  // Returns null if the tenant has no such grammar. The caller must hold `mutex_`, and must not
  // destroy the result while it does, because the deleter locks it too.
  std::shared_ptr<const Grammar> Find(const std::string& tenant, std::string_view encoded);
  void Remove(const std::string& tenant, std::string_view encoded);

  const Limits limits_;
  std::mutex mutex_;
  std::map<std::string, Account> accounts_;
  size_t size_bytes_ = 0;
};

}  // namespace rekindle
