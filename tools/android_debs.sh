#!/bin/sh
# Usage: android_debs.sh FOLDER PACKAGE...
# Unpacks Android packages that Debian 12 lacks, from the Debian releases that have them. apt gets
# private lists and this machine's own mirror, so the system is not changed.
set -eu
mkdir -p "$1"
folder=$(cd "$1" && pwd)
shift
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"
mkdir -p lists/partial
: >status

# shellcheck disable=SC2016
mirror=$(apt-get indextargets --no-release-info --format '$(REPO_URI)' | grep -m 1 '/debian/$') || {
  echo "apt has no Debian mirror to fetch $* from" >&2
  exit 1
}
for release in bullseye sid; do echo "deb $mirror $release main"; done >sources.list
private_apt() {
  apt-get -qq -o Dir::Etc::SourceList="$work/sources.list" -o Dir::Etc::SourceParts=/dev/null \
    -o Dir::State::Lists="$work/lists" -o Dir::State::Status="$work/status" -o Dir::Cache="$work" \
    -o APT::Sandbox::User="$(id -un)" "$@"
}
# One release is enough if it has the packages, so only the download may fail the script.
private_apt update || true
private_apt download "$@"
for archive in *.deb; do dpkg-deb -x "$archive" "$folder"; done
