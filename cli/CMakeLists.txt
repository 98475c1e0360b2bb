rekindle_subfolders()

rekindle_program(rekindle cli_commands cli_setup core_base)
set_target_properties(rekindle PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
