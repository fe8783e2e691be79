#!/usr/bin/env bash
# Builds and tests the last release's own examples against today's crates. upgrade.patch has the changelog's upgrade
# steps, as far as they concern those examples.
set -euo pipefail
release=895b7e2
repository=$(cd "$(dirname "$0")/../.." && pwd)
export CARGO_TARGET_DIR=${CARGO_TARGET_DIR:-$repository/target}
workspace=$CARGO_TARGET_DIR/released

# Today's workspace with two more examples. Its layout is the same, so cargo reuses all that it has built.
rm -rf "$workspace"
mkdir -p "$workspace/release"
ln -s "$repository"/* "$workspace"
cp --remove-destination "$repository"/Cargo.{toml,lock} "$workspace"
git -C "$repository" archive "$release" examples benches/database | tar -xm -C "$workspace/release"
patch --quiet -p1 -d "$workspace/release" <"$repository/tests/released/upgrade.patch"
cd "$workspace"
cat >>Cargo.toml <<'TOML'

[[example]]
name = "released-database"
path = "release/examples/database/main.rs"

[[example]]
name = "released-hub"
path = "release/examples/hub/main.rs"
harness = false
TOML
grep -q '^libtest-mimic' Cargo.toml || printf '\n[dev-dependencies.libtest-mimic]\nversion = "0.8"\n' >>Cargo.toml

# The tutorial's tests compare the example with that release's docs, and the comparison is with kube's controller.
cargo test --workspace --example released-database -- --skip tutorial:: --skip comparison::
cargo test --workspace --example released-hub -- memory
