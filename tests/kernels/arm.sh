#!/usr/bin/env bash
# Cross-compiles the kernels for 64-bit Arm and runs their tests under qemu, on Debian.
# `make test-arm` calls it with a Python that has the build tools, then pytest's arguments.
set -euo pipefail
python=$1
shift
cd "$(dirname "$0")/../.."
PATH=$(dirname "$python"):$PATH
work=$PWD/build/arm
root=$work/root

if ! command -v qemu-aarch64 >/dev/null || ! command -v aarch64-linux-gnu-g++ >/dev/null; then
    tools="qemu-user g++-aarch64-linux-gnu"
    if [ "$(id -u)" != 0 ]; then
        echo "The Arm tests need: sudo apt-get install $tools" >&2
        exit 1
    fi
    # One unreachable source fails the update, but may not matter to the install.
    apt-get update -qq || true
    DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends $tools >/dev/null
fi

# Debian's arm64 Python is only unpacked, with package lists of its own: the system is left alone.
if [ ! -e "$work/.unpacked" ]; then
    mkdir -p "$work"/apt/{lists,archives}/partial "$root"
    : >"$work/apt/status"
    apt=(apt-get -qq -o APT::Architecture=arm64 -o APT::Architectures=arm64
        -o Dir::State="$work/apt" -o Dir::State::status="$work/apt/status" -o Dir::Cache="$work/apt"
        -o APT::Sandbox::User="$(id -un)" -o Debug::NoLocking=true)
    "${apt[@]}" update || true
    "${apt[@]}" install -y --download-only --no-install-recommends python3 libpython3-dev libstdc++6
    for package in "$work"/apt/archives/*.deb; do dpkg-deb -x "$package" "$root"; done
    [ -e "$root/lib" ] || ln -s usr/lib "$root/lib"
    rm -rf "$work/apt"
    touch "$work/.unpacked"
fi

# Neoverse N1 has the dot-product instructions, and little that came after them.
printf '#!/bin/sh\nexec qemu-aarch64 -cpu "${QEMU_CPU:-neoverse-n1}" -L "%s" "%s" "$@"\n' \
    "$root" "$root/usr/bin/python3" >"$work/python"
chmod +x "$work/python"
version=$("$work/python" -c 'import sys; print("%d.%d" % sys.version_info[:2])')

if [ ! -e "$work/.installed" ]; then
    "$python" -m pip install --quiet --disable-pip-version-check --no-compile --upgrade \
        --target "$work/site" --only-binary :all: --python-version "$version" \
        --platform manylinux_2_28_aarch64 --platform manylinux2014_aarch64 \
        gguf hypothesis numpy pytest
    touch "$work/.installed"
fi

cmake -S . -B "$work/kernels" -G Ninja --log-level=WARNING -DCMAKE_BUILD_TYPE=Release \
    -DCMAKE_SYSTEM_NAME=Linux -DCMAKE_SYSTEM_PROCESSOR=aarch64 \
    -DCMAKE_CXX_COMPILER=aarch64-linux-gnu-g++ -DCMAKE_CXX_FLAGS="-idirafter $root/usr/include" \
    -DPython_EXECUTABLE="$work/python" -DPython_INCLUDE_DIR="$root/usr/include/python$version" \
    -Dnanobind_DIR="$("$python" -m nanobind --cmake_dir)"
cmake --build "$work/kernels"
cmake --install "$work/kernels" --prefix "$work/site"
# This `sayso` imports the checkout's modules only on demand, which spares the server's dependencies.
echo '__path__.append("src/sayso")' >"$work/site/sayso/__init__.py"

export PYTHONPATH=$work/site OPENBLAS_NUM_THREADS=1
unset OPENBLAS_CORETYPE  # it would name a processor of the host
expect() {
    QEMU_CPU=$1 "$work/python" -c "from sayso._kernels import instruction_sets
assert instruction_sets() == $2, instruction_sets()"
}
expect neoverse-n1 "['neon', 'portable']"
expect cortex-a72 "['portable']"
"$work/python" -m pytest -p no:cacheprovider --confcutdir tests/kernels --hypothesis-profile ci \
    tests/kernels "$@"
