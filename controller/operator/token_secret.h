#pragma once

#include <mutex>
#include <string>

#include "controller/kube/informer.h"
#include "controller/operator/model_pool.h"

namespace rekindle {

// Follows the Secret that holds a token or a key. Thread-safe.
class TokenSecret {
 public:
  // `release` must outlive this object.
  TokenSecret(const kube::Client& client, const Release& release, SecretEntry entry);

  // Returns the tokens as last seen, one on each line. The result is empty until they have been
  // seen.
  std::string All();
  // Returns the first token, which is the one to send.
  std::string First();

  // Creates the Secret if it is missing and the release generates it. `owner` is an owner
  // reference, or null. Fails, saying why, while there is no token.
  Status Ensure(const kube::Client& client, const kube::Object& owner);

 private:
  const Release& release_;
  const SecretEntry entry_;
  std::mutex mutex_;
  std::string tokens_;
  kube::Informer secret_;
};

}  // namespace rekindle
