rekindle_subfolders()

add_executable(rekindle main.cc)
target_link_libraries(rekindle PRIVATE cli_commands cli_setup core_base)
set_target_properties(rekindle PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
