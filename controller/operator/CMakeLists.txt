rekindle_library(controller_operator core controller_kube)
target_link_libraries(controller_operator PRIVATE OpenSSL::Crypto)
# JSON literals are slow to compile with optimisation, and these run about once a second.
set_source_files_properties(agent_template.cc manifests.cc pool_keeper.cc template_merge.cc
  token_secret.cc PROPERTIES COMPILE_OPTIONS -O0)
