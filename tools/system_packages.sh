#!/bin/sh
# Installs the missing packages in the list $1, or prints their names if it cannot run apt-get.
# Each line of the list is a Debian package, then a command that succeeds if it is already present.
set -eu
export PYTHON="${PYTHON:-python3}"
missing=
while read -r package probe; do
  case $package in '' | '#'*) continue ;; esac
  sh -c "$probe" </dev/null >/dev/null 2>&1 || missing="$missing $package"
done <"$1"
[ -n "$missing" ] || exit 0

as_root=
[ "$(id -u)" = 0 ] || as_root="sudo -n"
if ! command -v apt-get >/dev/null || ! $as_root true 2>/dev/null; then
  echo "Install these (as Debian names them), then run make again:$missing" >&2
  exit 1
fi
$as_root apt-get update -qq
# shellcheck disable=SC2086
$as_root env DEBIAN_FRONTEND=noninteractive apt-get install -qq -y --no-install-recommends $missing
