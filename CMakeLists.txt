cmake_minimum_required(VERSION 3.25)
project(rekindle VERSION 0.2.0 LANGUAGES CXX)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)

option(REKINDLE_TESTS "Build the tests" ON)
set(REKINDLE_SANITIZE "" CACHE STRING "Sanitizers to build with: address,undefined or thread")

# The compiler may not fuse multiplications and additions by itself, so that a result does not
# depend on what was inlined where.
add_compile_options(-O2 -Wall -Wextra -Werror -ffp-contract=off)
# GCC spends a sixth of its time on collecting garbage, unless it may first use 1 GB of memory.
add_compile_options($<$<CXX_COMPILER_ID:GNU>:--param=ggc-min-heapsize=1000000>)
if(REKINDLE_SANITIZE)
  add_compile_options(-fsanitize=${REKINDLE_SANITIZE} -g1 -O1)
  if(REKINDLE_SANITIZE STREQUAL thread)
    # GCC warns that ThreadSanitizer ignores the fences that Asio adds to its own locking.
    add_compile_options($<$<CXX_COMPILER_ID:GNU>:-Wno-tsan>)
  endif()
  add_link_options(-fsanitize=${REKINDLE_SANITIZE})
else()
  add_compile_definitions(NDEBUG)  # Abseil's assertions slow every hash table. Ours stay on.
endif()

include(cmake/dependencies.cmake)
include(cmake/targets.cmake)
rekindle_precompile(common_headers)

foreach(folder core net frontend engine agent controller tools cli bench)
  add_subdirectory(${folder})
endforeach()
include(cmake/packaging.cmake)

if(REKINDLE_TESTS)
  find_package(GTest REQUIRED)
  enable_testing()
  rekindle_precompile(test_headers <gmock/gmock.h> <gtest/gtest.h>)
  target_compile_options(test_headers PRIVATE -O0)
  target_link_libraries(test_headers PRIVATE GTest::gmock)
  add_subdirectory(tests)
endif()
