#!/usr/bin/env bash
# Regenerate c2jax/proto from proto/*.proto, or write the same files under another root.
# usage: scripts/generate_protos.sh [ROOT]
# The compiler is pinned to the oldest protobuf that pyproject.toml allows: its output loads on every later one.
set -euo pipefail
cd "$(dirname "$0")/.."
root=${1:-.}
uv run --quiet --no-project --python 3.11 --with grpcio-tools==1.62.3 --with 'setuptools<80' \
  python -W ignore -m grpc_tools.protoc -Ic2jax/proto=proto --python_out="$root" --pyi_out="$root" proto/*.proto
