#!/usr/bin/env bash
# Adds up the results under a build directory: each test of a Check or unittest program, and each
# other program as one.
set -euo pipefail

passed=0 failed=0 skipped=0
while IFS= read -r -d '' results; do
    verdict=$(sed -n 's/^:global-test-result: //p' "$results")
    read -r total bad < <(awk -F '[ ,]+' '/^[0-9]+%: Checks: / { total = $3; bad = $5 + $7 }
        /^Ran [0-9]+ tests? in / { total = $2 }
        END { print total + 0, bad + 0 }' "${results%.trs}.log")
    case $verdict in
    SKIP) skipped=$((skipped + 1)) ;;
    PASS) passed=$((passed + (total ? total : 1))) ;;
    *) passed=$((passed + total - bad)) failed=$((failed + (bad ? bad : 1))) ;;
    esac
done < <(find "$1" -name '*.trs' -print0)
echo "$passed passed, $failed failed, $skipped skipped"
