/* paramctl's fixture, with NumPy to build and read files from the formats' rules. */
#ifndef SYSTEM_PARAMCTL_NUMPY_H
#define SYSTEM_PARAMCTL_NUMPY_H

#include "tests/system/paramctl_fixture.h"

/* In place of add_paramctl_fixture. It skips the whole program if NumPy is missing. */
void add_numpy_fixture(TCase *tests);

/* Runs a script that has json, np, and write, save, load and bits for safetensors files. */
void numpy(const char *script);

/* Of paramctl with these arguments, in KiB. */
long peak_memory(const char *arguments);

#endif
