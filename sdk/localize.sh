#!/bin/sh
# Usage: localize.sh NM OBJCOPY OBJECT [SYMBOL...]
# Makes every symbol of OBJECT local, except those that match depute_* and are not listed.
set -eu
nm=$1 objcopy=$2 object=$3
shift 3
# GCC's "unique" symbols can be made local only after they are made weak.
symbols=$("$nm" --defined-only "$object")
"$objcopy" $(echo "$symbols" | sed -n 's/.* u /--weaken-symbol=/p') "$object"
# A local symbol must leave its COMDAT group, which the app's linker could discard as a duplicate.
"$objcopy" --remove-section=.group --strip-debug --wildcard '--keep-global-symbol=depute_*' \
  $(for name; do echo "--localize-symbol=$name"; done) "$object"
