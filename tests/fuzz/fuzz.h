/* What the libFuzzer targets share. Each defines the first two functions. */
#ifndef FUZZ_FUZZ_H
#define FUZZ_FUZZ_H

#include <stddef.h>
#include <stdint.h>

#include "tests/fuzz/require.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

/* Runs once, before any input. It calls add_seed for each input to start from. */
void set_up(void);

/* These do nothing unless the environment's FUZZ_SEEDS names a directory to put them in. */
void add_seed(const void *bytes, size_t size);
void add_seed_files(const char *pattern);

/* A target may define the first, which may call the second. */
size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t most, unsigned seed);
size_t LLVMFuzzerMutate(uint8_t *data, size_t size, size_t most);

/* For a mutator. These draw from random(), which it seeds. */
size_t pick(size_t count);
int64_t mutate_integer(int64_t value);
double mutate_real(double value);

#endif
