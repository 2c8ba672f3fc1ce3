/*
 * Stands in for file_calls. The files are real, but nothing is really synced: it records what a
 * disk would be sure to keep, and can put the files back to that. One thread only.
 */
#ifndef UNIT_FAULTY_DISK_H
#define UNIT_FAULTY_DISK_H

#include <stdbool.h>
#include <stdint.h>

enum fault {
    FAULT_NONE,
    FAULT_ONE_CALL, /* the Nth call fails */
    FAULT_ONE_READ, /* the Nth read does */
    FAULT_POWER,    /* so do all from the Nth that would change or sync something */
    FAULT_FULL      /* there is room for N more bytes */
};

/* Over an empty directory, which it forgets all about. */
void disk_attach(const char *root);

/* N counts from 0, and from now. */
void disk_plan(enum fault fault, uint64_t n);

/* Ends the fault, and says whether it was met. */
bool disk_mend(void);

/* Of the changes to directories that were not synced. A file always loses what was not. */
enum survivors { SURVIVE_NONE, SURVIVE_ALL, SURVIVE_SOME };

void disk_lose_unsynced(enum survivors survivors, uint64_t seed);

#endif
