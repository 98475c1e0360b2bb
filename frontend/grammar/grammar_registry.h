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

// The grammars of the requests in progress. A tenant's equal grammars are kept once, and so share
// their automata. Tenants share nothing, so none can tell from a mask's time what another asked
// for.
//
// Unlike an automaton, a grammar cannot be dropped while its request lasts, so past a limit a new
// one is refused with kResourceExhausted. Thread-safe. It must outlive the grammars that it
// returns.
class GrammarRegistry {
 public:
  struct Limits {
    size_t tenant_bytes = size_t{64} << 20;
    // Past `total_bytes` for all tenants together, each may still have `reserved_bytes`.
    size_t total_bytes = size_t{256} << 20;
    size_t reserved_bytes = size_t{4} << 20;
  };

  // The registry of all the requests in this process.
  static GrammarRegistry& Shared();

  explicit GrammarRegistry(Limits limits) : limits_(limits) {}

  // Returns `grammar` or its equal. It counts against `tenant` until the last copy of the result
  // is destroyed.
  StatusOr<std::shared_ptr<const Grammar>> Add(const std::string& tenant,
                                               std::shared_ptr<const Grammar> grammar);
  // As Add(), and decodes `encoded` only if the tenant has no such grammar yet.
  StatusOr<std::shared_ptr<const Grammar>> AddEncoded(const std::string& tenant,
                                                      std::string_view encoded);

 private:
  struct Account {
    // Each key is a view of its grammar's encoding.
    absl::flat_hash_map<std::string_view, std::weak_ptr<const Grammar>> grammars;
    // The choices of a request arrive together, and comparing is quicker than hashing.
    std::string_view latest;
    std::weak_ptr<const Grammar> latest_grammar;
    size_t size_bytes = 0;
  };

  // Needs `mutex_`. The result, which may be null, must not be destroyed while that is held.
  std::shared_ptr<const Grammar> Find(const std::string& tenant, std::string_view encoded);
  void Remove(const std::string& tenant, std::string_view encoded);

  const Limits limits_;
  std::mutex mutex_;
  std::map<std::string, Account> accounts_;
  size_t size_bytes_ = 0;
};

}  // namespace rekindle
