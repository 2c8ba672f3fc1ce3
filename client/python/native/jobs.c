/* Listing and dropping jobs, and setting their quotas. */
#include "client/python/native/native.h"

static PyObject *job_at(const void *jobs, size_t i)
{
    const struct paramd_job *job = ((const struct paramd_job *const *)jobs)[i];
    return Py_BuildValue("sKKKKKN", job->name, job->variables, job->memory_bytes, job->quota_bytes,
                         job->step, job->workers, PyBool_FromLong(job->unfinished));
}

PyObject *client_jobs(struct client *self, PyObject *Py_UNUSED(args))
{
    struct paramd_job_listing *listing = NULL;
    bool ok = CLIENT_CALL(self, paramd_jobs(self->library, &listing, &error));
    PyObject *result = ok ? list_of(listing->jobs, listing->count, job_at) : NULL;
    paramd_free(listing);
    return result;
}

PyObject *client_drop_job(struct client *self, PyObject *args)
{
    const char *job;
    if (!PyArg_ParseTuple(args, "s:drop_job", &job))
        return refuse_argument();
    return CLIENT_CALL(self, paramd_drop_job(self->library, job, &error)) ? Py_NewRef(Py_None)
                                                                          : NULL;
}

PyObject *client_set_quota(struct client *self, PyObject *args)
{
    const char *job;
    long long bytes;
    if (!PyArg_ParseTuple(args, "sL:set_quota", &job, &bytes))
        return refuse_argument();
    return CLIENT_CALL(self, paramd_set_quota(self->library, job, (uint64_t)bytes, &error))
               ? Py_NewRef(Py_None)
               : NULL;
}
