cmake_minimum_required(VERSION 3.18)
project(sayso LANGUAGES CXX)

set(SAYSO_INSTRUCTION_SETS all CACHE STRING
    "Kernels to build besides the portable ones: all, or this machine's runnable or fastest")

set(CMAKE_CXX_STANDARD 17)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
# Small files spend most of their compile time on the same headers.
set(CMAKE_UNITY_BUILD ON)
set(CMAKE_UNITY_BUILD_BATCH_SIZE 0)

find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)
find_package(nanobind CONFIG REQUIRED)
find_package(Threads REQUIRED)

# Replies are bit-identical only if the compiler never fuses or reorders arithmetic by itself.
set(KERNEL_FLAGS -ffp-contract=off -fno-math-errno -fno-strict-aliasing -Wall -Wextra)

file(GLOB PROGRAM_SOURCES CONFIGURE_DEPENDS kernels/program/*.cpp kernels/threads/*.cpp)
nanobind_add_module(_kernels NOMINSIZE NOSTRIP NB_SUPPRESS_WARNINGS kernels/module.cpp ${PROGRAM_SOURCES})
target_include_directories(_kernels PRIVATE kernels)
target_compile_options(_kernels PRIVATE ${KERNEL_FLAGS} $<$<CONFIG:Release>:-O2>)
target_link_libraries(_kernels PRIVATE Threads::Threads)

function(compile_kernels name)
  add_library(${name} OBJECT kernels/ops/table.cpp)
  target_include_directories(${name} PRIVATE kernels)
  target_compile_definitions(${name} PRIVATE SAYSO_ISA=${name} SAYSO_ISA_HEADER="isa/${name}.h")
  target_compile_options(${name} PRIVATE ${KERNEL_FLAGS} ${ARGN})
  target_link_libraries(_kernels PRIVATE ${name})
  string(TOUPPER ${name} upper)
  target_compile_definitions(_kernels PRIVATE SAYSO_HAS_${upper})
endfunction()

# `macro` is what the compiler defines for a machine that can run these kernels.
function(add_instruction_set name macro)
  if(NATIVE_MACROS AND NOT NATIVE_MACROS MATCHES "#define ${macro} " OR HAVE_ENOUGH)
    return()
  endif()
  compile_kernels(${name} ${ARGN})
  if(SAYSO_INSTRUCTION_SETS STREQUAL "fastest")
    set(HAVE_ENOUGH ON PARENT_SCOPE)
  endif()
endfunction()

# A compiler that cannot describe this machine leaves this empty, and nothing is skipped.
if(SAYSO_INSTRUCTION_SETS MATCHES "^(runnable|fastest)$")
  execute_process(COMMAND ${CMAKE_CXX_COMPILER} -march=native -dM -E -x c++ /dev/null
                  OUTPUT_VARIABLE NATIVE_MACROS ERROR_QUIET)
elseif(NOT SAYSO_INSTRUCTION_SETS STREQUAL "all")
  message(FATAL_ERROR "SAYSO_INSTRUCTION_SETS must be all, runnable or fastest.")
endif()

# Fastest first.
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  # GCC 12 warns about its own AVX-512 headers.
  set(AVX512_FLAGS -mavx512f -mavx512bw -mavx512dq -mavx512vl -mfma -mf16c
      -Wno-uninitialized $<$<CXX_COMPILER_ID:GNU>:-Wno-maybe-uninitialized>)
  add_instruction_set(avx512 __AVX512VNNI__ ${AVX512_FLAGS} -mavx512vnni)
  add_instruction_set(avx512bw __AVX512BW__ ${AVX512_FLAGS})
  set(AVX2_FLAGS -mavx2 -mfma -mf16c)
  if(NATIVE_MACROS MATCHES "__AVX512VNNI__" AND NOT NATIVE_MACROS MATCHES "__AVXVNNI__")
    target_compile_definitions(_kernels PRIVATE SAYSO_VNNI_AS_AVX512)
    add_instruction_set(avxvnni __AVX512VNNI__ ${AVX2_FLAGS} -DSAYSO_VNNI_AS_AVX512)
  else()
    add_instruction_set(avxvnni __AVXVNNI__ ${AVX2_FLAGS})
  endif()
  add_instruction_set(avx2 __AVX2__ ${AVX2_FLAGS})
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "aarch64|arm64")
  # GCC's first scheduling pass hoists loads until the tiles spill.
  compile_kernels(neon -march=armv8.2-a+dotprod $<$<CXX_COMPILER_ID:GNU>:-fno-schedule-insns>)
endif()
compile_kernels(portable)

install(TARGETS _kernels LIBRARY DESTINATION sayso)
