/*
 * Stands between our code and the allocator, and its locks, by ld's --wrap. It fails the calls that
 * it is told to, and counts what is held. Each call of an arena can fail too, since any may be the
 * one that needs a new block.
 */
#ifndef UNIT_FAULTY_HEAP_H
#define UNIT_FAULTY_HEAP_H

#include <stdbool.h>
#include <stddef.h>

struct heap_fault {
    unsigned call;  /* which fails, from 1; 0 for none */
    bool lasts;     /* all later ones fail too */
    bool elsewhere; /* it is for the other threads' calls, not for this one's */
};

/* Counts calls from now on. */
void heap_plan(struct heap_fault fault);
bool heap_has_failed(void);

/* A fault that is for this thread counts and fails its calls only while this is set. */
void heap_expose(bool exposed);

struct heap_holdings {
    size_t blocks;
    size_t mapped_bytes;
    long own_locks; /* of this thread */
    long all_locks;
};

struct heap_holdings heap_holdings(void);

#endif
