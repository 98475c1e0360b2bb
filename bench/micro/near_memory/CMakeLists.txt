add_executable(rekindle-near-memory main.cc)
target_link_libraries(rekindle-near-memory PRIVATE tools_simulate)
set_target_properties(rekindle-near-memory PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
