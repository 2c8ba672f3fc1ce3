/* What the cluster says of its variables, shards and workers, for _reports.py to read. */
#include "client/python/native/native.h"

static PyObject *number_at(const void *numbers, size_t i)
{
    return PyLong_FromLongLong(((const int64_t *)numbers)[i]);
}

static PyObject *option_at(const void *options, size_t i)
{
    const struct paramd_option *option = (const struct paramd_option *)options + i;
    return Py_BuildValue("sdz", option->name, option->number, option->text);
}

static PyObject *slot_at(const void *source, size_t i)
{
    const struct paramd_description *description = source;
    return Py_BuildValue("sn", description->slots[i], description->slot_widths[i]);
}

static PyObject *description_at(const void *descriptions, size_t i)
{
    const struct paramd_description *now =
        ((const struct paramd_description *const *)descriptions)[i];
    const struct paramd_definition *created = now->definition;
    const struct paramd_init *init = &created->init;
    return Py_BuildValue(
        "{ss si sN s(iddddd) sK sz sN si si sN sK sN sK sN sN sK ss sd}", "name", created->name,
        "dtype", created->dtype, "shape", list_of(created->shape, created->rank, number_at), "init",
        init->kind, init->value, init->low, init->high, init->mean, init->stddev, "seed",
        created->seed, "rule", created->rule, "created_options",
        list_of(created->options, created->option_count, option_at), "locking", created->locking,
        "layout", created->layout, "options", list_of(now->options, now->option_count, option_at),
        "step", now->step, "slots", list_of(now, now->slot_count, slot_at), "memory_bytes",
        now->memory_bytes, "shard_rows", list_of(now->shard_rows, now->shard_count, number_at),
        "complete", PyBool_FromLong(now->complete), "least_step", now->least_step, "first_name",
        now->first_name, "carried", now->carried);
}

PyObject *client_describe(struct client *self, PyObject *args)
{
    const char *name;
    if (!PyArg_ParseTuple(args, "s:describe", &name))
        return refuse_argument();
    struct paramd_description *description = NULL;
    bool ok = CLIENT_CALL(self, paramd_describe(self->library, name, &description, &error));
    PyObject *result = ok ? description_at(&description, 0) : NULL;
    paramd_free(description);
    return result;
}

PyObject *client_list(struct client *self, PyObject *args)
{
    const char *job;
    if (!PyArg_ParseTuple(args, "z:list", &job))
        return refuse_argument();
    struct paramd_listing *listing = NULL;
    bool ok = CLIENT_CALL(self, paramd_job_list(self->library, job, &listing, &error));
    PyObject *result = ok ? list_of(listing->variables, listing->count, description_at) : NULL;
    paramd_free(listing);
    return result;
}

static PyObject *shard_at(const void *shards, size_t i)
{
    const struct paramd_shard_status *shard =
        ((const struct paramd_shard_status *const *)shards)[i];
    return Py_BuildValue("ssNssIdKKKKKKKIKKKKdN", shard->address, paramd_code_name(shard->code),
                         message_text(shard->problem), shard->version, shard->instruction_set,
                         shard->threads, shard->uptime, shard->variables, shard->memory_bytes,
                         shard->memory_limit_bytes, shard->rows_pushed, shard->rows_pulled,
                         shard->repeats_dropped, shard->request_memory_bytes, shard->calls,
                         shard->requests, shard->request_errors, shard->bytes_received,
                         shard->bytes_sent, shard->round_trip, replication_of(shard->replication));
}

static PyObject *loss_of(const struct paramd_loss *loss)
{
    return loss ? Py_BuildValue("IdN", loss->shard, loss->time, message_text(loss->cause))
                : Py_NewRef(Py_None);
}

PyObject *client_status(struct client *self, PyObject *Py_UNUSED(args))
{
    struct paramd_cluster_status *status = NULL;
    bool ok = CLIENT_CALL(self, paramd_status(self->library, &status, &error));
    PyObject *result = ok ? Py_BuildValue("sKNN", status->name, status->epoch,
                                          list_of(status->shards, status->shard_count, shard_at),
                                          loss_of(status->loss))
                          : NULL;
    paramd_free(status);
    return result;
}

PyObject *client_accept_loss(struct client *self, PyObject *Py_UNUSED(args))
{
    return CLIENT_CALL(self, paramd_accept_loss(self->library, &error)) ? Py_NewRef(Py_None) : NULL;
}

static PyObject *worker_at(const void *workers, size_t i)
{
    const struct paramd_worker *worker = ((const struct paramd_worker *const *)workers)[i];
    return Py_BuildValue("siIsKKdN", worker->group, worker->mode, worker->rank, worker->state,
                         worker->step, worker->lag, worker->idle, message_text(worker->process));
}

PyObject *client_workers(struct client *self, PyObject *Py_UNUSED(args))
{
    struct paramd_worker_listing *listing = NULL;
    bool ok = CLIENT_CALL(self, paramd_workers(self->library, &listing, &error));
    PyObject *result = ok ? list_of(listing->workers, listing->count, worker_at) : NULL;
    paramd_free(listing);
    return result;
}
