rekindle_library(engine_program core)
# The CUDA module, which is a shared library, links this one.
set_target_properties(engine_program PROPERTIES
  POSITION_INDEPENDENT_CODE ON DISABLE_PRECOMPILE_HEADERS ON)
