rekindle_library(controller_operator controller_fleet controller_kube core)
target_link_libraries(controller_operator PRIVATE OpenSSL::Crypto nlohmann_json::nlohmann_json)
# JSON literals are slow to compile with optimisation, and these run about once a second.
set_source_files_properties(agent_template.cc manifests.cc pool_reconciler.cc template_merge.cc
  token_secret.cc PROPERTIES COMPILE_OPTIONS -O0)
