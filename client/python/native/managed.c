/* The nodes of a managed cluster and the operator's commands, for _managed.py to read. */
#include "client/python/native/native.h"

PyObject *replication_of(const struct paramd_replication *replication)
{
    if (!replication)
        return Py_NewRef(Py_None);
    return Py_BuildValue("KIIKddK", replication->term, replication->standbys,
                         replication->wanted_standbys, replication->lag_bytes, replication->lag,
                         replication->time_without_standby, replication->failovers);
}

static PyObject *node_at(const void *nodes, size_t i)
{
    const struct paramd_node *node = ((const struct paramd_node *const *)nodes)[i];
    return Py_BuildValue("NNNsNKdKKNNK", message_text(node->address), message_text(node->zone),
                         node->shard < 0 ? Py_NewRef(Py_None) : PyLong_FromLong(node->shard),
                         paramd_role_name(node->role), PyBool_FromLong(node->draining),
                         node->lag_bytes, node->lag, node->filled_bytes, node->total_bytes,
                         message_text(node->problem), message_text(node->etcd_problem),
                         node->memory_limit_bytes);
}

static PyObject *managed_shard_at(const void *shards, size_t i)
{
    const struct paramd_managed_shard *shard =
        ((const struct paramd_managed_shard *const *)shards)[i];
    return Py_BuildValue("NzKNNN", replication_of(shard->replication), shard->primary, shard->term,
                         PyBool_FromLong(shard->settled), message_text(shard->problem),
                         message_text(shard->remedy));
}

static PyObject *move_of(const struct paramd_move *move)
{
    if (!move)
        return Py_NewRef(Py_None);
    return Py_BuildValue("sKKKdINN", move->phase, move->rate, move->done_bytes, move->total_bytes,
                         move->time_left, move->attempts, message_text(move->problem),
                         message_text(move->remedy));
}

PyObject *client_nodes(struct client *self, PyObject *Py_UNUSED(args))
{
    struct paramd_node_listing *listing = NULL;
    bool ok = CLIENT_CALL(self, paramd_nodes(self->library, &listing, &error));
    PyObject *result =
        ok ? Py_BuildValue("NINNnN", PyBool_FromLong(listing->settled), listing->standbys,
                           list_of(listing->nodes, listing->count, node_at),
                           list_of(listing->shards, listing->shard_count, managed_shard_at),
                           (Py_ssize_t)listing->wanted_shards, move_of(listing->move))
           : NULL;
    paramd_free(listing);
    return result;
}

struct managing {
    struct paramd_manage_options options;
    struct watch watch;
};

/* An "O&" converter from (timeout, progress, warn). */
static int managing_read(PyObject *tuple, void *out)
{
    struct managing *how = out;
    how->options = (struct paramd_manage_options){0, watch_progress, &how->watch, watch_warning};
    return PyArg_ParseTuple(tuple, "O&OO", positive_or_none, &how->options.timeout,
                            &how->watch.progress, &how->watch.warn);
}

static PyObject *none_if(bool ok)
{
    return ok ? Py_NewRef(Py_None) : NULL;
}

/* An "O&" converter from (shards, sets_standbys, standbys, sets_rate, rate). */
static int size_read(PyObject *tuple, void *out)
{
    struct paramd_cluster_size *size = out;
    int sets_standbys, sets_rate;
    *size = (struct paramd_cluster_size){0};
    if (!PyArg_ParseTuple(tuple, "IpIpK", &size->shards, &sets_standbys, &size->standbys,
                          &sets_rate, &size->rate))
        return 0;
    size->sets_standbys = sets_standbys;
    size->sets_rate = sets_rate;
    return 1;
}

PyObject *client_scale(struct client *self, PyObject *args)
{
    struct managing how;
    struct paramd_cluster_size size;
    if (!PyArg_ParseTuple(args, "O&O&:scale", managing_read, &how, size_read, &size))
        return refuse_argument();
    return none_if(CLIENT_CALL(self, paramd_scale(self->library, &size, &how.options, &error)));
}

static PyObject *flow_at(const void *flows, size_t i)
{
    const struct paramd_flow *flow = ((const struct paramd_flow *const *)flows)[i];
    return Py_BuildValue("IIIK", flow->source, flow->target, flow->partitions, flow->bytes);
}

static PyObject *planned_shard_at(const void *shards, size_t i)
{
    const struct paramd_planned_shard *shard =
        ((const struct paramd_planned_shard *const *)shards)[i];
    return Py_BuildValue("IIKKKN", shard->partitions_before, shard->partitions_after,
                         shard->bytes_before, shard->bytes_after, shard->limit_bytes,
                         message_text(shard->node));
}

PyObject *client_plan_scale(struct client *self, PyObject *args)
{
    struct managing how;
    struct paramd_cluster_size size;
    if (!PyArg_ParseTuple(args, "O&O&:plan_scale", managing_read, &how, size_read, &size))
        return refuse_argument();
    struct paramd_scale_plan *plan = NULL;
    bool ok =
        CLIENT_CALL(self, paramd_plan_scale(self->library, &size, &how.options, &plan, &error));
    PyObject *result =
        ok ? Py_BuildValue("NNNNIIIIKd", list_of(plan->flows, plan->flow_count, flow_at),
                           list_of(plan->shards, plan->shard_count, planned_shard_at),
                           PyBool_FromLong(plan->fits), message_text(plan->problem),
                           plan->shards_before, plan->shards_after, plan->needed_nodes,
                           plan->usable_nodes, plan->bytes, plan->least_time)
           : NULL;
    paramd_free(plan);
    return result;
}

static PyObject *run_on_cluster(struct client *self, PyObject *args,
                                __typeof__(paramd_rebuild) *command)
{
    struct managing how;
    if (!PyArg_ParseTuple(args, "O&", managing_read, &how))
        return refuse_argument();
    return none_if(CLIENT_CALL(self, command(self->library, &how.options, &error)));
}

PyObject *client_cancel_scale(struct client *self, PyObject *args)
{
    return run_on_cluster(self, args, paramd_cancel_scale);
}

static PyObject *run_on_shard(struct client *self, PyObject *args,
                              __typeof__(paramd_recover) *command)
{
    struct managing how;
    unsigned shard;
    if (!PyArg_ParseTuple(args, "O&I", managing_read, &how, &shard))
        return refuse_argument();
    return none_if(CLIENT_CALL(self, command(self->library, shard, &how.options, &error)));
}

PyObject *client_switchover(struct client *self, PyObject *args)
{
    return run_on_shard(self, args, paramd_switchover);
}

PyObject *client_recover(struct client *self, PyObject *args)
{
    return run_on_shard(self, args, paramd_recover);
}

PyObject *client_drain(struct client *self, PyObject *args)
{
    struct managing how;
    const char *address;
    if (!PyArg_ParseTuple(args, "O&s:drain", managing_read, &how, &address))
        return refuse_argument();
    return none_if(CLIENT_CALL(self, paramd_drain(self->library, address, &how.options, &error)));
}

PyObject *client_rebuild(struct client *self, PyObject *args)
{
    return run_on_cluster(self, args, paramd_rebuild);
}

static PyObject *difference_at(const void *differences, size_t i)
{
    const struct paramd_difference *one = ((const struct paramd_difference *const *)differences)[i];
    return Py_BuildValue("NNK", message_text(one->standby), message_text(one->variable),
                         one->pieces);
}

static PyObject *compared_shard_at(const void *shards, size_t i)
{
    const struct paramd_shard_comparison *shard =
        ((const struct paramd_shard_comparison *const *)shards)[i];
    return Py_BuildValue("NNIKKK",
                         list_of(shard->differences, shard->difference_count, difference_at),
                         message_text(shard->problem), shard->standbys, shard->variables,
                         shard->bytes, shard->skipped);
}

PyObject *client_compare(struct client *self, PyObject *args)
{
    struct managing how;
    if (!PyArg_ParseTuple(args, "O&:compare", managing_read, &how))
        return refuse_argument();
    struct paramd_comparison *found = NULL;
    bool ok = CLIENT_CALL(self, paramd_compare(self->library, &how.options, &found, &error));
    PyObject *result =
        ok ? Py_BuildValue("NN", PyBool_FromLong(found->equal),
                           list_of(found->shards, found->shard_count, compared_shard_at))
           : NULL;
    paramd_free(found);
    return result;
}
