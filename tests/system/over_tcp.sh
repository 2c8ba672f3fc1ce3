#!/usr/bin/env bash
# over_tcp.sh NAME.tcp: runs that system test with no shared memory.
PARAMD_TRANSPORT=tcp exec "tests/system/$(basename "$1" .tcp)"
