#pragma once

#include <mutex>
#include <string>

#include "controller/kube/informer.h"
#include "controller/operator/model_pool.h"

namespace rekindle {

// Follows the Secret that holds a token or a key. Thread-safe.
class TokenSecret {
 public:
  // `release` must outlive it.
  TokenSecret(const kube::Client& client, const Release& release, SecretEntry entry);

  // One token a line, as last seen; empty until then.
  std::string All();
  // The one to send.
  std::string First();

  // Makes the Secret if it is missing and ours to make. `owner` is an owner reference, or null.
  // Fails, saying why, while there is no token.
  Status Ensure(const kube::Client& client, const kube::Object& owner);

 private:
  const Release& release_;
  const SecretEntry entry_;
  std::mutex mutex_;
  std::string tokens_;
  kube::Informer secret_;
};

}  // namespace rekindle
