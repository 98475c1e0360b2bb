rekindle_program(rekindle-near-memory tools_simulate)
set_target_properties(rekindle-near-memory PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
