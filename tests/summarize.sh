#!/usr/bin/env bash
# Adds up the results under a build directory: each test of a Check or unittest program, each
# other program as one, and each test in pytest.log.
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

if [ -f "$1/pytest.log" ]; then
    # Its last line is like "1 failed, 9 passed, 2 skipped in 3.50s", unless it crashed.
    read -r good bad absent < <(awk -F '[ ,]+' '/^[0-9]+ [a-z]+.* in [0-9.]+s/ { summary = $0 }
        END { fields = split(summary, word)
              for (i = 2; i <= fields; i++) count[word[i]] = word[i - 1]
              bad = count["failed"] + count["error"] + count["errors"] + !fields
              print count["passed"] + 0, bad, count["skipped"] + 0 }' "$1/pytest.log")
    passed=$((passed + good)) failed=$((failed + bad)) skipped=$((skipped + absent))
fi
echo "$passed passed, $failed failed, $skipped skipped"
