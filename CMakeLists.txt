cmake_minimum_required(VERSION 3.18)
project(sayso LANGUAGES CXX)

set(CMAKE_CXX_STANDARD 17)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)

find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)
find_package(nanobind CONFIG REQUIRED)
find_package(Threads REQUIRED)

# Replies are bit-identical only if the compiler never fuses or reorders arithmetic by itself.
set(KERNEL_FLAGS -ffp-contract=off -fno-math-errno -fno-strict-aliasing -Wall -Wextra)

function(add_instruction_set name)
  add_library(${name} OBJECT kernels/ops/table.cpp)
  target_include_directories(${name} PRIVATE kernels)
  target_compile_definitions(${name} PRIVATE SAYSO_ISA=${name} SAYSO_ISA_HEADER="isa/${name}.h")
  target_compile_options(${name} PRIVATE ${KERNEL_FLAGS} ${ARGN})
  target_link_libraries(_kernels PRIVATE ${name})
endfunction()

file(GLOB PROGRAM_SOURCES CONFIGURE_DEPENDS kernels/program/*.cpp)
nanobind_add_module(_kernels NOMINSIZE NOSTRIP NB_SUPPRESS_WARNINGS kernels/module.cpp ${PROGRAM_SOURCES})
target_include_directories(_kernels PRIVATE kernels)
target_compile_options(_kernels PRIVATE ${KERNEL_FLAGS} -O2)
target_link_libraries(_kernels PRIVATE Threads::Threads)

add_instruction_set(portable)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  add_instruction_set(avx2 -mavx2 -mfma -mf16c)
  # GCC 12 warns about its own AVX-512 headers.
  set(AVX512_FLAGS -mavx512f -mavx512bw -mavx512dq -mavx512vl -mfma -mf16c
      -Wno-uninitialized $<$<CXX_COMPILER_ID:GNU>:-Wno-maybe-uninitialized>)
  add_instruction_set(avx512bw ${AVX512_FLAGS})
  add_instruction_set(avx512 ${AVX512_FLAGS} -mavx512vnni)
endif()

install(TARGETS _kernels LIBRARY DESTINATION sayso)
