#include "controller/operator/token_secret.h"

#include <openssl/rand.h>

#include <nlohmann/json.hpp>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"

namespace rekindle {
namespace {

std::string RandomHex(int size_bytes) {
  std::string bytes(size_bytes, '\0');
  REKINDLE_CHECK(RAND_bytes(reinterpret_cast<unsigned char*>(bytes.data()), size_bytes) == 1);
  return absl::BytesToHexString(bytes);
}

}  // namespace

TokenSecret::TokenSecret(const kube::Client& client, const Release& release, SecretEntry entry)
    : release_(release),
      entry_(std::move(entry)),
      secret_(client,
              {.path = kube::kSecrets.Path(release.ns), .fields = "metadata.name=" + entry_.secret},
              [] {}) {}

std::string TokenSecret::All() {
  const std::lock_guard lock(mutex_);
  const kube::Object secret = secret_.Find(entry_.secret);
  std::string tokens;
  if (secret &&
      absl::Base64Unescape(kube::TextAt(*secret, {"data", entry_.key.c_str()}), &tokens)) {
    absl::StripAsciiWhitespace(&tokens);
    if (!tokens.empty()) tokens_ = tokens;
  }
  return tokens_;
}

std::string TokenSecret::First() {
  const std::string tokens = All();
  return tokens.substr(0, tokens.find_first_of("\r\n"));
}

Status TokenSecret::Ensure(const kube::Client& client, const kube::Object& owner) {
  const std::string& name = entry_.secret;
  if (!secret_.listed()) return Unavailable("the Secret {} has not been read yet", name);
  if (secret_.Find(name)) {
    return All().empty() ? FailedPrecondition("the Secret {} has no entry \"{}\"", name, entry_.key)
                         : OkStatus();
  }
  if (!entry_.generated) return NotFound("there is no Secret {} in {}", name, release_.ns);

  // A Secret that was deleted is recreated with its old content, since agents or clients still hold
  // that token.
  const std::string known = All();
  kube::Json secret = {
      {"apiVersion", "v1"},
      {"kind", "Secret"},
      {"metadata", {{"name", name}, {"labels", release_.labels}}},
      {"data", {{entry_.key, absl::Base64Escape(known.empty() ? RandomHex(32) : known)}}}};
  if (owner) secret["metadata"]["ownerReferences"] = kube::Json::array({*owner});
  // Each try uses a field manager name of its own. If two replicas race, the second one's token
  // then conflicts with the first's, and is refused.
  Status made = client
                    .Apply(kube::kSecrets.Path(release_.ns, name), secret,
                           "rekindle-" + RandomHex(4), kube::OnConflict::kFail)
                    .status();
  if (!made.ok() && !absl::IsAborted(made)) return made;
  return known.empty() ? Unavailable("the Secret {} has not been read yet", name) : OkStatus();
}

}  // namespace rekindle
