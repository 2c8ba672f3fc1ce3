/* Pull, Push, Measure, Write, Delete and Query. */
#include "server/rpc/service.h"
#include "server/shard/data.h"
#include "server/shard/removal.h"
#include "server/shard/sync.h"
#include "server/store/queries.h"

_Static_assert((int)WRITE_MOVING_AVERAGE == PARAMD__WRITE_ITEM__KIND__MOVING_AVERAGE,
               "the kernels' kinds of write are numbered as the wire's");

static struct selection read_selection(const Paramd__Selection *given)
{
    if (!given)
        return (struct selection){.variable = ""};
    struct selection rows = {given->variable, (enum dtype)given->dtype, given->fingerprint};
    if (given->ids) {
        rows.has_ids = true;
        rows.distinct = given->ids->distinct;
        rows.ids = given->ids->values;
        rows.id_count = given->ids->n_values;
    }
    if (given->range) {
        rows.has_range = true;
        rows.begin = given->range->begin;
        rows.end = given->range->end;
    }
    return rows;
}

static struct item read_pull(const void *message)
{
    const Paramd__PullItem *given = message;
    return (struct item){read_selection(given->rows), .slot = given->slot,
                         .read_only = given->read_only};
}

static struct item read_push(const void *message)
{
    const Paramd__PushItem *given = message;
    return (struct item){read_selection(given->rows),
                         .has_lr = given->own_lr_case == PARAMD__PUSH_ITEM__OWN_LR_LR,
                         .lr = given->lr,
                         .continues = given->continues,
                         .goes_on = given->goes_on,
                         .clips = given->clip_case == PARAMD__PUSH_ITEM__CLIP_CLIP_FACTOR,
                         .clip_factor = given->clip_factor};
}

static struct item read_write(const void *message)
{
    const Paramd__WriteItem *given = message;
    return (struct item){read_selection(given->rows), .kind = (enum write_kind)given->kind,
                         .decay = given->decay,       .return_values = given->return_values,
                         .initial = given->initial,   .draw = given->draw,
                         .slot = given->slot};
}

static struct item read_delete(const void *message)
{
    return (struct item){read_selection(((const Paramd__DeleteItem *)message)->rows)};
}

static bool handle(struct exchange *exchange, const void *messages, size_t count,
                   const struct gradient_tag *staged, struct item (*read_item)(const void *),
                   bool (*run)(struct shard *, struct data_request *, struct error *))
{
    if (count > LIMIT_MESSAGE_ITEMS)
        return fail(&exchange->error, ERROR_EXHAUSTED, "a request has at most %d items",
                    LIMIT_MESSAGE_ITEMS);
    struct item *items = arena_array(&exchange->arena, count, sizeof *items);
    struct data_request request = {exchange->origin,
                                   items,
                                   count,
                                   .input_bytes = exchange->input.size,
                                   .arena = &exchange->arena,
                                   .loan = exchange->loan,
                                   .take_input = exchange_take_input,
                                   .admit_output = exchange_admit_output,
                                   .context = exchange,
                                   .space = exchange->space.iov_base,
                                   .space_bytes = exchange->space.iov_len};
    if (!items)
        return fail_no_memory(&exchange->error);
    for (size_t i = 0; i < count; i++) {
        items[i] = read_item(((const void *const *)messages)[i]);
        items[i].read_only |= exchange->role == ROLE_READER;
    }
    struct shard *shard = exchange->service->shard;
    if (!(staged ? shard_stage(shard, &request, *staged, &exchange->error)
                 : run(shard, &request, &exchange->error)))
        return false;
    exchange->output = request.output;
    exchange->output_bytes = request.output_bytes;
    if (run == shard_measure)
        ((Paramd__MeasureReply *)exchange->reply)->step_squares = request.step_squares;
    return true;
}

bool handle_pull(struct exchange *exchange)
{
    const Paramd__PullRequest *request = exchange->request;
    return handle(exchange, request->items, request->n_items, NULL, read_pull, shard_pull);
}

bool handle_push(struct exchange *exchange)
{
    const Paramd__PushRequest *request = exchange->request;
    const Paramd__Staged *given = request->staged;
    const struct gradient_tag *staged =
        given ? &(struct gradient_tag){given->instance, given->step, given->gradient, given->rank,
                                       given->member}
              : NULL;
    return handle(exchange, request->items, request->n_items, staged, read_push, shard_push);
}

bool handle_write(struct exchange *exchange)
{
    const Paramd__WriteRequest *request = exchange->request;
    return handle(exchange, request->items, request->n_items, NULL, read_write, shard_write);
}

bool handle_delete(struct exchange *exchange)
{
    const Paramd__DeleteRequest *request = exchange->request;
    return handle(exchange, request->items, request->n_items, NULL, read_delete, shard_delete);
}

bool handle_measure(struct exchange *exchange)
{
    const Paramd__MeasureRequest *request = exchange->request;
    return handle(exchange, request->items, request->n_items, NULL, read_push, shard_measure);
}

bool handle_query(struct exchange *exchange)
{
    _Static_assert((int)QUERY_DISTRIBUTION == PARAMD__QUERY_REQUEST__KIND__DISTRIBUTION, "query");
    const Paramd__QueryRequest *request = exchange->request;
    Paramd__QueryReply *reply = exchange->reply;
    if ((unsigned)request->kind >= QUERY_COUNT)
        return fail(&exchange->error, ERROR_INVALID, "there is no query number %u", request->kind);
    struct numbers numbers;
    if (!store_query(&exchange->service->shard->store, (enum query)request->kind, request->variable,
                     request->fingerprint, &exchange->arena, &numbers, &exchange->error))
        return false;
    reply->values = numbers.values;
    reply->n_values = numbers.count;
    return true;
}
