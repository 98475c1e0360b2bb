# How the folders of the project become libraries and test programs.

# Most of the time that a file takes to compile goes into the library headers that it includes. So
# this many files of a target are compiled as one unit, and names in their anonymous namespaces
# must differ.
set(REKINDLE_UNITY_FILES 10 CACHE STRING "How many source files are compiled as one unit")

# Sets `sources` to the .cc files in the current folder, and in the folders below it that have no
# CMakeLists.txt of their own. A main.cc is left out.
function(rekindle_find_sources)
  file(GLOB_RECURSE found CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} *.cc)
  file(GLOB lists CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} */CMakeLists.txt)
  foreach(list ${lists})
    get_filename_component(folder ${list} DIRECTORY)
    list(FILTER found EXCLUDE REGEX "^${folder}/")
  endforeach()
  list(REMOVE_ITEM found main.cc)
  set(sources ${found} PARENT_SCOPE)
endfunction()

function(rekindle_use_unity_build name)
  set_target_properties(${name} PROPERTIES
    UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE ${REKINDLE_UNITY_FILES})
  # GCC takes the included source files for headers, and warns of their anonymous namespaces.
  target_compile_options(${name} PRIVATE $<$<CXX_COMPILER_ID:GNU>:-Wno-subobject-linkage>)
endfunction()

# rekindle_precompile(NAME HEADER...) precompiles the headers that most files include, and the given
# ones, once for all the targets that reuse NAME.
function(rekindle_precompile name)
  file(CONFIGURE OUTPUT ${name}.cpp CONTENT "")
  add_library(${name} OBJECT ${PROJECT_BINARY_DIR}/${name}.cpp)
  target_link_libraries(${name} PRIVATE absl::statusor fmt::fmt)
  target_precompile_headers(${name} PRIVATE
    <absl/container/flat_hash_map.h> <absl/container/flat_hash_set.h>
    <absl/functional/any_invocable.h> <absl/status/statusor.h> <absl/strings/str_split.h>
    <absl/time/time.h> <algorithm> <deque> <filesystem> <fmt/core.h> <fstream> <functional> <future>
    <map> <nlohmann/json.hpp> <prometheus/registry.h> <random> <set> <span> <thread> <variant>
    ${ARGN})
endfunction()

# Lets a target reuse precompiled headers. A file whose flags do not fit them parses them instead.
function(rekindle_reuse_headers name headers)
  target_precompile_headers(${name} REUSE_FROM ${headers})
  target_compile_options(${name} PRIVATE -Wno-error=invalid-pch)
endfunction()

# rekindle_library(NAME DEPENDENCY...) builds the current folder's sources as a static library.
function(rekindle_library name)
  rekindle_find_sources()
  add_library(${name} STATIC ${sources})
  rekindle_use_unity_build(${name})
  rekindle_reuse_headers(${name} common_headers)
  target_include_directories(${name} PUBLIC ${PROJECT_SOURCE_DIR})
  target_link_libraries(${name} PUBLIC ${ARGN})
endfunction()

# Optimises a library less, so that it compiles sooner. This is for code that no request runs.
function(rekindle_optimize_less name)
  target_compile_options(${name} PRIVATE -O1)
endfunction()

# rekindle_program(NAME DEPENDENCY...) builds the current folder's main.cc.
function(rekindle_program name)
  add_executable(${name} main.cc)
  rekindle_reuse_headers(${name} common_headers)
  target_link_libraries(${name} PRIVATE ${ARGN})
endfunction()

# Compiles a target as test code, without optimisation: GoogleTest's macros take three times as long
# to compile with it.
function(rekindle_compile_as_test name)
  target_compile_options(${name} PRIVATE -O0)
  rekindle_reuse_headers(${name} test_headers)
endfunction()

# rekindle_test(NAME DEPENDENCY...) builds the current folder's sources as one GoogleTest program.
function(rekindle_test name)
  rekindle_find_sources()
  add_executable(${name} ${sources})
  rekindle_use_unity_build(${name})
  rekindle_compile_as_test(${name})
  target_link_libraries(${name} PRIVATE ${ARGN} test_support GTest::gmock_main)
  add_test(NAME ${name} COMMAND ${name} WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
  # This only ends a hang. Beside the cluster tests, a program can take five times as long as alone.
  set_tests_properties(${name} PROPERTIES TIMEOUT 2400)
endfunction()

# Adds every folder in the current one that has a CMakeLists.txt.
function(rekindle_subfolders)
  file(GLOB lists CONFIGURE_DEPENDS */CMakeLists.txt)
  foreach(list ${lists})
    get_filename_component(folder ${list} DIRECTORY)
    add_subdirectory(${folder})
  endforeach()
endfunction()
