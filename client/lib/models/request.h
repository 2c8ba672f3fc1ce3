/* What paramd_export and paramd_import share: their options, their task and their report. */
#ifndef LIB_REQUEST_H
#define LIB_REQUEST_H

#include "client/files/task.h"
#include "client/lib/models/renaming.h"

struct file_request {
    const char *path;
    struct paramd_file_options options;
    struct renaming renaming;
    struct file_task task;
    struct paramd_file_report *report;
    struct arena *arena; /* the report's */
    bool changed;        /* a variable, perhaps */
};

/* End it whatever the result. */
bool request_begin(struct file_request *request, paramd_client *client, const char *path,
                   const struct paramd_file_options *options, struct error *error);

/* Gives the user the report, or else `failure`, which is NULL on success. */
enum paramd_code request_end(struct file_request *request, const struct error *failure,
                             struct paramd_file_report **result, struct paramd_error *out);

/* Room for as many tensors as will be reported. */
bool request_reserve(struct file_request *request, size_t tensors, struct error *error);

/* Copies it into the report. */
bool request_report(struct file_request *request, struct paramd_file_tensor tensor,
                    struct error *error);

bool names_have(const char *const *names, size_t count, const char *name);

#endif
