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
    return Py_BuildValue("NNNsNKdKKNN", message_text(node->address), message_text(node->zone),
                         node->shard < 0 ? Py_NewRef(Py_None) : PyLong_FromLong(node->shard),
                         paramd_role_name(node->role), PyBool_FromLong(node->draining),
                         node->lag_bytes, node->lag, node->filled_bytes, node->total_bytes,
                         message_text(node->problem), message_text(node->etcd_problem));
}

static PyObject *managed_shard_at(const void *shards, size_t i)
{
    const struct paramd_managed_shard *shard =
        ((const struct paramd_managed_shard *const *)shards)[i];
    return Py_BuildValue("NzKNNN", replication_of(shard->replication), shard->primary, shard->term,
                         PyBool_FromLong(shard->settled), message_text(shard->problem),
                         message_text(shard->remedy));
}

PyObject *client_nodes(struct client *self, PyObject *Py_UNUSED(args))
{
    struct paramd_node_listing *listing = NULL;
    bool ok = CLIENT_CALL(self, paramd_nodes(self->library, &listing, &error));
    PyObject *result =
        ok ? Py_BuildValue("NINN", PyBool_FromLong(listing->settled), listing->standbys,
                           list_of(listing->nodes, listing->count, node_at),
                           list_of(listing->shards, listing->shard_count, managed_shard_at))
           : NULL;
    paramd_free(listing);
    return result;
}
