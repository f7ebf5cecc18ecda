#!/usr/bin/env bash
# Regenerate c2jax/proto from proto/*.proto, or write the same files under another root.
# usage: scripts/generate_protos.sh [ROOT]
# The compiler is pinned to the oldest protobuf that pyproject.toml allows: its output loads on every later one.
set -euo pipefail
cd "$(dirname "$0")/.."
root=${1:-.}
made=$(mktemp -d)
trap 'rm -r "$made"' EXIT
uv run --quiet --no-project --python 3.11 --with grpcio-tools==1.62.3 --with 'setuptools<80' \
  python -W ignore -m grpc_tools.protoc -Icaffe2/proto=proto --python_out="$made" --pyi_out="$made" proto/*.proto
# The descriptors keep Caffe2's paths, by which users' own .proto files import them. The modules are c2jax's.
mkdir -p "$root/c2jax/proto"
for file in "$made"/caffe2/proto/*; do
  sed -E "s/^from caffe2\.proto /from c2jax.proto /; s/'caffe2\.proto\.(\w+_pb2)'/'c2jax.proto.\1'/" "$file" \
    >"$root/c2jax/proto/${file##*/}"
done
