/* What import will do with each tensor of its source. Making the plan changes nothing. */
#ifndef LIB_IMPORT_PLAN_H
#define LIB_IMPORT_PLAN_H

#include "client/lib/models/import_source.h"
#include "client/lib/models/request.h"

struct import_item {
    const struct tensor_entry *tensor;
    const char *name;    /* the variable's */
    const char *skipped; /* why, or NULL. If it is set, the rest is not */
    struct array array;
    const void *keys;          /* in their file, one for each row; NULL unless it is keyed */
    enum paramd_dtype dtype;   /* the variable's */
    paramd_variable *variable; /* NULL until it exists */
    bool created;              /* by this import */
};

struct import_plan {
    struct file_request *request;
    struct import_source source;
    struct arena arena;
    struct import_item *items; /* by name, and without the tensors of keys */
    size_t count;
    uint64_t bytes; /* of the tensors that are not skipped */
};

/* Reads every value to check it. Free the plan whatever the result. */
bool import_plan_make(struct import_plan *plan, struct file_request *request, struct error *error);

/* Puts the item's file and tensor in front of the error. It returns false. */
bool import_plan_blame(const struct import_plan *plan, const struct import_item *item,
                       struct error *error);

void import_plan_free(struct import_plan *plan);

#endif
