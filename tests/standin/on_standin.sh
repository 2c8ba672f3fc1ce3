#!/usr/bin/env bash
# on_standin.sh NAME.standin: runs that system test against GPU shards on the stand-in.
# A cluster of one or two shards is all GPUs, and a larger one is mixed.
PARAMD_TEST_DAEMON=$PWD/tests/standin/paramd PARAMD_TEST_DEVICES=cuda:0,cuda:0,cpu \
    exec "tests/system/$(basename "$1" .standin)"
