#!/usr/bin/env bash
# Builds the native kernels with GCC's AddressSanitizer and UBSan, and runs their tests. Further arguments go to pytest.
# usage: scripts/sanitize.sh PYTHON [ARGUMENT...]
set -euo pipefail
python=$(realpath -s "$(command -v "$1")")
shift
cd "$(dirname "$0")/.."
build=$PWD/build/sanitized
[[ $(uname -m) != x86_64 ]] || : "${C2JAX_TARGETS:=avx2;emulated512}"

cmake -S . -B "$build" --log-level=WARNING -DCMAKE_CXX_COMPILER=g++ -DPython_EXECUTABLE="$python" \
  -DC2JAX_TARGETS="${C2JAX_TARGETS:-}" -DCMAKE_CXX_FLAGS="-Og -g1 -fsanitize=address,undefined -fno-sanitize-recover=all"
cmake --build "$build" --parallel "$(nproc)" >/dev/null
cmake --install "$build" --prefix "$build" >/dev/null

export C2JAX_KERNEL_FOLDER=$build/_c2jax_native
export ASAN_OPTIONS=detect_leaks=0 # Python and XLA leave much for the exit to free
# Python is not sanitized, so the runtime must be preloaded, and with it the C++ library whose exceptions it intercepts.
LD_PRELOAD="$(g++ -print-file-name=libasan.so) $(g++ -print-file-name=libstdc++.so)" \
  "$python" -m pytest -q --capture=sys "${@:-tests/backends/cpu/kernels}"
