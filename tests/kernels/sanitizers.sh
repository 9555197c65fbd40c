#!/usr/bin/env bash
# Runs the pool under ThreadSanitizer, and the kernels' tests under AddressSanitizer and UBSan, with
# GCC on Linux.
# `make test-sanitizers` calls it with a Python that has the build tools, then pytest's arguments.
set -euo pipefail
python=$1
shift
cd "$(dirname "$0")/../.."
PATH=$(dirname "$python"):$PATH
work=$PWD/build/sanitizers

mkdir -p "$work"
g++ -std=c++17 -O1 -g -fsanitize=thread -pthread -I kernels -o "$work/pool" \
    tests/kernels/pool_rounds.cpp kernels/threads/pool.cpp
# This sanitizer does not start under the wide address randomization of recent kernels.
TSAN_OPTIONS=halt_on_error=1 setarch --addr-no-randomize "$work/pool"

# -Og leaves the tiles' loops rolled up, which keeps the build short.
cmake -S . -B "$work/kernels" -G Ninja --log-level=WARNING -DCMAKE_BUILD_TYPE=None -DCMAKE_CXX_COMPILER=g++ \
    -DCMAKE_CXX_FLAGS="-Og -g1 -fsanitize=address,undefined,float-cast-overflow -fno-sanitize-recover=all" \
    -DSAYSO_INSTRUCTION_SETS=fastest \
    -DPython_EXECUTABLE="$python" -Dnanobind_DIR="$("$python" -m nanobind --cmake_dir)"
cmake --build "$work/kernels"
cmake --install "$work/kernels" --prefix "$work/site"
# This `sayso` imports the checkout's modules only on demand, which spares the server's dependencies.
echo '__path__.append("src/sayso")' >"$work/site/sayso/__init__.py"

# -S keeps an editable install from offering its own kernels.
PYTHONPATH=$work/site:$("$python" -c 'import sysconfig; print(sysconfig.get_path("platlib"))')
# The sanitizer must load first, and find the C++ library then, to follow exceptions.
LD_PRELOAD="$(g++ -print-file-name=libasan.so) $(g++ -print-file-name=libstdc++.so)"
# Python frees little at exit, and its own allocator would hide the ends of small objects.
export PYTHONPATH LD_PRELOAD ASAN_OPTIONS=detect_leaks=0 PYTHONMALLOC=malloc
export UBSAN_OPTIONS=print_stacktrace=1
# A report goes to the real stderr just before the process ends, so pytest must not capture that.
exec "$python" -S -m pytest -p no:cacheprovider --capture sys --confcutdir tests/kernels \
    --hypothesis-profile ci tests/kernels "$@"
