rekindle_library(core_base
  absl::any_invocable absl::flat_hash_map absl::flat_hash_set absl::function_ref
  absl::inlined_vector absl::status absl::statusor absl::strings absl::time
  fmt::fmt Threads::Threads PkgConfig::prometheus)
target_link_libraries(core_base PRIVATE OpenSSL::Crypto)
