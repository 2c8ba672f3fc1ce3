/* A batch in the background. It holds its buffers and a use of its client until it is collected. */
#include "client/python/native/native.h"

#include <math.h>
#include <sched.h>

#include "common/clock.h"

static const double SIGNAL_CHECK_SECONDS = 0.05;

struct ticket {
    PyObject base;
    struct client *client;
    paramd_ticket *library; /* NULL once collected */
    struct batch batch;
    size_t waiters; /* threads inside paramd_done */
    bool done;
    struct paramd_error result;
};

PyTypeObject *ticket_type;

/* The ticket must be done, so that this does not block. */
static void collect(struct ticket *self)
{
    while (self->waiters)
        WITHOUT_GIL(sched_yield());
    if (!self->library)
        return;
    self->result.code = paramd_wait(self->library, &self->result);
    self->library = NULL;
    batch_release(&self->batch);
    client_end_use(self->client);
}

static bool check_process(const struct ticket *self)
{
    return !self->library || !client_is_inherited(self->client) ||
           raise_own(PARAMD_UNSUPPORTED, "this process was forked from one that had connected to "
                                         "paramd, and futures do not survive that");
}

static PyObject *ticket_wait(struct ticket *self, PyObject *args)
{
    double seconds;
    if (!PyArg_ParseTuple(args, "d", &seconds))
        return refuse_argument();
    if (!check_process(self))
        return NULL;
    double deadline = clock_now() + seconds;
    for (bool first = true; !self->done && (first || clock_now() < deadline); first = false) {
        bool done;
        self->waiters++;
        WITHOUT_GIL(
            done = paramd_done(self->library, fmin(deadline - clock_now(), SIGNAL_CHECK_SECONDS)));
        self->waiters--;
        self->done |= done;
        if (PyErr_CheckSignals() != 0)
            return NULL;
    }
    return PyBool_FromLong(self->done);
}

static void stop(struct ticket *self)
{
    if (!self->done)
        paramd_cancel(self->library);
    self->done = true;
}

static PyObject *ticket_cancel(struct ticket *self, PyObject *Py_UNUSED(args))
{
    if (!check_process(self))
        return NULL;
    stop(self);
    return Py_NewRef(Py_None);
}

static PyObject *ticket_finish(struct ticket *self, PyObject *Py_UNUSED(args))
{
    if (!check_process(self))
        return NULL;
    stop(self);
    collect(self);
    return self->result.code ? raise_error(&self->result) : Py_NewRef(Py_None);
}

static void ticket_dealloc(struct ticket *self)
{
    if (self->library && !client_is_inherited(self->client)) {
        stop(self);
        collect(self);
        client_remember_loss(self->client, &self->result);
    }
    batch_release(&self->batch);
    Py_DECREF(&self->client->base);
    free_object(&self->base);
}

PyObject *client_start(struct client *self, PyObject *args)
{
    struct ticket *ticket = (struct ticket *)PyType_GenericAlloc(ticket_type, 0);
    if (!ticket)
        return NULL;
    ticket->client = (struct client *)Py_NewRef(&self->base);
    if (batch_read(&ticket->batch, self, args) &&
        CLIENT_CALL_MAKING(
            self, ticket->library,
            paramd_start(self->library, &ticket->batch.library, &ticket->library, &error)) &&
        check_process(ticket))
        return &ticket->base;
    Py_DECREF(&ticket->base);
    return NULL;
}

static PyMethodDef methods[] = {
    METHOD("cancel", ticket_cancel, METH_NOARGS),
    METHOD("finish", ticket_finish, METH_NOARGS),
    METHOD("wait", ticket_wait, METH_VARARGS),
    {0},
};

static PyType_Slot slots[] = {{Py_tp_methods, methods}, {Py_tp_dealloc, ticket_dealloc}, {0}};

PyType_Spec ticket_spec = {"paramd._native.Ticket", sizeof(struct ticket), 0, TYPE_FLAGS, slots};
