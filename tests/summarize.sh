#!/usr/bin/env bash
# Adds up the results under a build directory: each test of a Check program or a run of pytest, and
# each other program as one. The tests that `make check` did not run are in pytest.log.
set -euo pipefail

# Prints how many tests of a log passed, failed and were skipped. Check's summary is like
# "90%: Checks: 10, Failures: 1, Errors: 0", and pytest's like "1 failed, 9 passed in 3.50s".
count_tests() {
    awk -F '[ ,]+' '
        /^[0-9]+%: Checks: / { bad = $5 + $7; good = $3 - bad }
        /^[0-9]+ [a-z]+.* in [0-9.]+s/ {
            split("", count)
            for (i = 2; i <= NF; i++) count[$i] = $(i - 1)
            good = count["passed"]; absent = count["skipped"]
            bad = count["failed"] + count["error"] + count["errors"]
        }
        END { print good + 0, bad + 0, absent + 0 }' "$1"
}

passed=0 failed=0 skipped=0

# add LOG PASS|SKIP|FAIL: a log with no summary, as after a crash, counts as one test.
add() {
    local good bad absent
    read -r good bad absent < <(count_tests "$1")
    case $2 in
    PASS) good=$((good + absent ? good : 1)) ;;
    SKIP) absent=$((absent ? absent : 1)) ;;
    *) bad=$((bad ? bad : 1)) ;;
    esac
    passed=$((passed + good)) failed=$((failed + bad)) skipped=$((skipped + absent))
}

while IFS= read -r -d '' results; do
    add "${results%.trs}.log" "$(sed -n 's/^:global-test-result: //p' "$results")"
done < <(find "$1" -name '*.trs' -print0)

if [ -f "$1/pytest.log" ]; then
    result=PASS
    [ "$(count_tests "$1/pytest.log")" != '0 0 0' ] || result=FAIL
    add "$1/pytest.log" "$result"
fi
echo "$passed passed, $failed failed, $skipped skipped"
