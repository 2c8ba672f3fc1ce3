/* Saving, restoring, verifying and listing checkpoints. */
#include "client/python/native/native.h"

typedef enum paramd_code task_fn(paramd_client *, const char *,
                                 const struct paramd_checkpoint_options *, struct paramd_error *);

static PyObject *run_task(struct client *self, PyObject *args, task_fn *task)
{
    struct paramd_checkpoint_options options = {0};
    const char *name;
    PyObject *variables, *into;
    struct watch watch;
    int weights_only, consistent, incremental;
    if (!PyArg_ParseTuple(args, "zzO!O!zpppO&OO", &name, &options.job, &PyTuple_Type, &variables,
                          &PyTuple_Type, &into, &options.into_job, &weights_only, &consistent,
                          &incremental, positive_or_none, &options.timeout, &watch.progress,
                          &watch.warn))
        return refuse_argument();
    options.variable_count = (size_t)PyTuple_Size(variables);
    const char **names = names_read(variables, options.variable_count);
    size_t into_count = PyTuple_Size(into) ? options.variable_count : 0;
    const char **new_names = names ? names_read(into, into_count) : NULL;
    if (!new_names) {
        PyMem_Free(names);
        return refuse_argument();
    }
    options.into = into_count ? new_names : NULL;
    options.variables = options.variable_count ? names : NULL;
    options.weights_only = weights_only;
    options.progress = watch_progress;
    options.progress_context = &watch;
    options.warn = watch_warning;
    options.consistent = consistent;
    options.incremental = incremental;
    bool ok = CLIENT_CALL(self, task(self->library, name, &options, &error));
    PyMem_Free(names);
    PyMem_Free(new_names);
    return ok ? Py_NewRef(Py_None) : NULL;
}

PyObject *client_save(struct client *self, PyObject *args)
{
    return run_task(self, args, paramd_save);
}

PyObject *client_restore(struct client *self, PyObject *args)
{
    return run_task(self, args, paramd_restore);
}

PyObject *client_verify(struct client *self, PyObject *args)
{
    return run_task(self, args, paramd_verify);
}

PyObject *client_delete_checkpoint(struct client *self, PyObject *args)
{
    return run_task(self, args, paramd_delete_checkpoint);
}

static PyObject *checkpoint_at(const void *checkpoints, size_t i)
{
    const struct paramd_checkpoint *one = ((const struct paramd_checkpoint *const *)checkpoints)[i];
    return Py_BuildValue("sNNdIKKNKKNN", one->name, message_text(one->problem),
                         PyBool_FromLong(one->timed), one->time, one->shard_count, one->variables,
                         one->bytes, message_text(one->cluster_name), one->step, one->least_step,
                         PyBool_FromLong(one->after_loss), PyBool_FromLong(one->rolled_back));
}

PyObject *client_checkpoints(struct client *self, PyObject *args)
{
    const char *job;
    if (!PyArg_ParseTuple(args, "z:checkpoints", &job))
        return refuse_argument();
    struct paramd_checkpoint_listing *listing = NULL;
    bool ok = CLIENT_CALL(self, paramd_job_checkpoints(self->library, job, &listing, &error));
    PyObject *result = ok ? list_of(listing->checkpoints, listing->count, checkpoint_at) : NULL;
    paramd_free(listing);
    return result;
}
