#!/bin/sh
# Runs Maven on java/. With Debian's plugins (requirements/java.txt) it needs no network.
set -eu
repository=/usr/share/maven-repo
plugins=$repository/org/apache/maven/plugins
if [ -d $plugins/maven-surefire-plugin ]; then
  for name in compiler jar resources surefire; do
    set -- "-D$name.version=$(ls $plugins/maven-$name-plugin | sort -V | tail -n 1)" "$@"
  done
  set -- --offline -Dmaven.repo.local=$repository "$@"
fi
exec mvn --batch-mode -f "$(dirname "$0")/../java/pom.xml" "$@"
