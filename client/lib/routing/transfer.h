/*
 * One item of a batch, checked and routed: its repeated ids are merged, and sorted by shard. An
 * invalid item is refused here, and reaches no shard. It runs on the caller's thread, with no lock.
 */
#ifndef LIB_TRANSFER_H
#define LIB_TRANSFER_H

#include "client/lib/routing/handle.h"
#include "client/lib/transport/call.h"

struct transfer {
    enum operation_id operation;
    const paramd_variable *variable;
    const struct handle_rule *rule; /* the variable's, read once, since it may be replaced */
    const char *slot;               /* NULL for the weights. It lasts as long as the handle */
    bool nonnegative;               /* that slot is */
    struct row_format format;       /* on the wire */
    const void *input;              /* in that format, unless it narrows */
    bool narrows;      /* it is float32, and is rounded to 16 bits on its way into a message */
    bool input_merged; /* it has one row for each group of ids, in their order */
    void *output;
    enum dtype output_dtype;
    const void *given;  /* the caller's buffer, which `input` is unless that had to be converted */
    size_t given_bytes; /* of that, and of the output */
    union {             /* all of the wire's item but its rows */
        ProtobufCMessage any;
        Paramd__PullItem pull;
        Paramd__PushItem push;
        Paramd__WriteItem write;
        Paramd__DeleteItem delete;
    } item;

    uint64_t begin, end; /* of the rows, if there are no ids */
    bool has_ids;
    struct id_groups ids;
    struct by_position *by_position; /* for repeats.c. A copy that is split again clears it */
    size_t *shard_starts;            /* where each shard's groups begin, and the last one's end */
    enum merge_kind merge;           /* a pull counts as MERGE_SUM */
    size_t place;                    /* in its call */
};

static inline bool transfer_is_push(const struct transfer *transfer)
{
    return transfer->operation == OPERATION_PUSH || transfer->operation == OPERATION_MEASURE;
}

/* Each checks an item whose handle is good, and makes a transfer of it in the call's arena. */
bool transfer_pull(struct call *call, const struct paramd_pull_item *item, struct transfer *out,
                   struct error *error);
bool transfer_push(struct call *call, const struct paramd_push_item *item, struct transfer *out,
                   struct error *error);
bool transfer_write(struct call *call, const struct paramd_write_item *item, struct transfer *out,
                    struct error *error);
bool transfer_delete(struct call *call, const paramd_variable *variable, struct paramd_rows keys,
                     struct transfer *out, struct error *error);

/* For a copy of one that was routed by another map than the call's. False without memory. */
bool transfer_route_again(struct call *call, struct transfer *transfer);

#endif
