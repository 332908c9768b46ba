#!/bin/bash
# Fuzzes for a while, from the kept inputs, and then keeps the fewest that reach the same code.
# A line with a comment after it is a finding, and always stays.
set -euo pipefail
fuzzer=${1:?usage: fuzz/run.sh FUZZER [SECONDS]}
seconds=${2:-900}
cd "$(dirname "$0")/.."
kept=fuzz/kept/$fuzzer.hex corpus=fuzz/corpus/$fuzzer

fuzz() {
    CARGO_PROFILE_RELEASE_LTO=off cargo fuzz run --sanitizer none --debug-assertions \
        --codegen-units 16 --features libfuzzer "$fuzzer" "$@"
}

mkdir -p "$corpus"
number=0
while read -r hex _; do
    number=$((number + 1))
    basenc --base16 --decode <<<"$hex" >"$corpus/kept-$number"
done <"$kept"
fuzz "$corpus" -- -max_total_time="$seconds" -max_len=2048 -timeout=25 -malloc_limit_mb=256

fewest=$(mktemp --directory)
trap 'rm -r "$fewest"' EXIT
fuzz "$fewest" "$corpus" -- -set_cover_merge=1 -use_counters=0
sed --in-place '/#/!d' "$kept"
find "$fewest" -type f -exec basenc --base16 --wrap=0 {} \; -printf '\n' | sort >>"$kept"
