rekindle_library(core
  absl::any_invocable absl::flat_hash_map absl::flat_hash_set absl::function_ref
  absl::inlined_vector absl::status absl::statusor absl::strings absl::time
  fmt::fmt Threads::Threads PkgConfig::prometheus)
target_link_libraries(core PRIVATE OpenSSL::Crypto)
