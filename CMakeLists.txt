# The native kernels: one library for each instruction set, of which c2jax loads the best that the processor runs.
cmake_minimum_required(VERSION 3.19)
project(c2jax LANGUAGES CXX)

if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  set(C2JAX_TARGETS baseline avx2 avx512 CACHE STRING "The instruction sets to build for")
else()
  set(C2JAX_TARGETS baseline CACHE STRING "The instruction sets to build for")
endif()
set(baseline_flags "")
set(avx2_flags -mavx2 -mfma -mf16c)
set(avx512_flags ${avx2_flags} -mavx512f -mavx512bw -mavx512dq -mavx512vl)
set(emulated512_flags ${avx2_flags} -DEMULATE_512)

set(targets baseline ${C2JAX_TARGETS})  # baseline tells which of the others a processor runs
list(REMOVE_DUPLICATES targets)

find_package(Python REQUIRED COMPONENTS Interpreter)
find_package(Threads REQUIRED)
execute_process(
  COMMAND ${Python_EXECUTABLE} -c "import importlib.util as u; print(u.find_spec('jaxlib').submodule_search_locations[0])"
  OUTPUT_VARIABLE jaxlib OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_CXX_FLAGS_RELEASE -O2)
add_compile_options(-Wall -Wno-psabi -Wno-missing-braces -ffp-contract=fast -fno-math-errno)
include_directories(native)

add_library(common OBJECT native/exports.cc native/pool.cc native/scratch.cc)
target_include_directories(common SYSTEM PRIVATE ${jaxlib}/include)

file(GLOB_RECURSE kernels CONFIGURE_DEPENDS native/kernels/*.cc)
foreach(name IN LISTS targets)
  add_library(${name} MODULE native/target.cc ${kernels})
  target_compile_options(${name} PRIVATE ${${name}_flags})
  target_link_libraries(${name} PRIVATE common Threads::Threads)
  install(TARGETS ${name} DESTINATION _c2jax_native)
endforeach()

# With these, c2jax notices when a checkout's sources have changed since the kernels were built.
file(GLOB_RECURSE sources CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR} native/*.cc native/*.h)
install(CODE "execute_process(
  COMMAND \"${CMAKE_COMMAND}\" -E sha256sum ${sources}
  WORKING_DIRECTORY \"${PROJECT_SOURCE_DIR}\"
  OUTPUT_FILE \"\$ENV{DESTDIR}\${CMAKE_INSTALL_PREFIX}/_c2jax_native/sources.sha256\")")
