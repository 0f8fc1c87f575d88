#!/bin/sh
# Fuzzes each target in turn, for these seconds in all: run.sh SECONDS. `make fuzz` calls it.
# The corpus grows in build/fuzz. A finding is left there too; once fixed, it goes in findings/.
set -eu
cd "$(dirname "$0")/../.."
out=build/fuzz
export UBSAN_OPTIONS=print_stacktrace=1
cmake -S . -B $out -GNinja -DCMAKE_C_COMPILER=clang -DCMAKE_CXX_COMPILER=clang++ \
  -DDEPUTE_SANITIZE=address -DDEPUTE_SANITIZE_LEVEL="${LEVEL:-1}"
cmake --build $out -t fuzz_program fuzz_cli fuzz_text
python -m tests.fuzz.seeds $out/seeds

fuzz() {
  mkdir -p "$out/corpus/$1"
  "$out/tests/fuzz/fuzz_$1" -max_total_time="$(($2 + 1))" -max_len=12000 -len_control=0 -timeout=60 \
    -close_fd_mask=1 -print_final_stats=1 -artifact_prefix="$out/$1-" \
    "$out/corpus/$1" "$out/seeds/$1"
}
# Each instruction set has its own tiles.
for isa in baseline avx2 avx512; do
  export DEPUTE_ISA=$isa
  fuzz program $(($1 * 24 / 100))
done
fuzz cli $(($1 * 6 / 100))
fuzz text $(($1 * 12 / 100))
python -m tests.fuzz.parsers $out/seeds/python $(($1 / 10)) "$(date +%s)"
