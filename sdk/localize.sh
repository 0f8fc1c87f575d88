#!/bin/sh
# Usage: localize.sh NM OBJCOPY OBJECT [SYMBOL...]. Makes local those symbols and all but depute_*.
set -eu
nm=$1 objcopy=$2 object=$3
shift 3
# GCC's "unique" symbols can be made local only by way of weak ones.
symbols=$("$nm" --defined-only "$object")
"$objcopy" $(echo "$symbols" | sed -n 's/.* u /--weaken-symbol=/p') "$object"
# A local symbol must not stay in a group, which the app's linker could drop for one of its own.
"$objcopy" --remove-section=.group --strip-debug --wildcard '--keep-global-symbol=depute_*' \
  $(for name; do echo "--localize-symbol=$name"; done) "$object"
