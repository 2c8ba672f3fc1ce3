"""run_tensorflow.py WORKLOAD: times TensorFlow's parameter server.

It has graph mode, precompiled callables, and fused kernels where there are any.
"""

import multiprocessing
import os
import sys

import tensorflow.compat.v1 as tf
from tensorflow.core.protobuf.config_pb2 import CallableOptions

from workloads import MOMENTUM, WORKLOADS, free_port, gradients, id_batches, take_turns


def serve(cluster):
    tf.distribute.Server(cluster, job_name="ps").join()


def lazy_adam_push(table, ids, gradient, lr):
    """TensorFlow has no fused sparse Adam, so its users get gathers and scatters."""
    m, v = (tf.Variable(tf.zeros(table.shape)) for _ in range(2))
    rows, places = tf.unique(ids)
    g = tf.unsorted_segment_sum(gradient, places, tf.size(rows))
    m_rows = 0.9 * tf.gather(m, rows) + 0.1 * g
    v_rows = 0.999 * tf.gather(v, rows) + 0.001 * g * g
    delta = lr * m_rows / (tf.sqrt(v_rows) + 1e-8)
    return tf.group(
        tf.raw_ops.ResourceScatterUpdate(resource=m.handle, indices=rows, updates=m_rows),
        tf.raw_ops.ResourceScatterUpdate(resource=v.handle, indices=rows, updates=v_rows),
        tf.raw_ops.ResourceScatterSub(resource=table.handle, indices=rows, updates=delta),
    )


def build_push(workload, tables, ids, values):
    lr = workload.lr
    if workload.rule == "lazy_adam":
        return tf.group([lazy_adam_push(*x, lr) for x in zip(tables, ids, values, strict=True)])
    if workload.ids:
        values = [tf.IndexedSlices(g, i) for g, i in zip(values, ids, strict=True)]
    return {
        "sgd": tf.train.GradientDescentOptimizer(lr),
        "adagrad": tf.train.AdagradOptimizer(lr),
        "momentum": tf.train.MomentumOptimizer(lr, MOMENTUM),
        "adam": tf.train.AdamOptimizer(lr),
    }[workload.rule].apply_gradients(zip(values, tables, strict=True))


def work(cluster, workload):
    tf.disable_eager_execution()
    tf.logging.set_verbosity(tf.logging.ERROR)
    count, width = workload.variables, workload.width
    ids = [tf.placeholder(tf.int64, [workload.ids]) for _ in range(count if workload.ids else 0)]
    rows = workload.ids or workload.rows
    values = [tf.placeholder(tf.float32, [rows, width]) for _ in range(count)]
    with tf.device("/job:ps/task:0"):
        tables = [tf.Variable(tf.random.normal([workload.rows, width], 0, 0.01)) for _ in values]
        if workload.ids:
            pull = [tf.gather(t, i) for t, i in zip(tables, ids, strict=True)]
        else:
            pull = [table.read_value() for table in tables]
        push = build_push(workload, tables, ids, values)

    server = tf.distribute.Server(cluster, job_name="worker")
    session = tf.Session(server.target)
    session.run(tf.global_variables_initializer())

    def compiled(**parts):
        names = {part: [x.name for x in tensors] for part, tensors in parts.items()}
        return session._make_callable_from_options(CallableOptions(**names))

    run_pull, run_push = compiled(feed=ids, fetch=pull), compiled(feed=ids + values, target=[push])
    batches, given = id_batches(workload), list(gradients(workload))

    def step(batch):
        chosen = list(batches[batch]) if workload.ids else []
        run_pull(*chosen)
        run_push(*chosen, *given)

    take_turns(step)


if __name__ == "__main__":
    addresses = {job: [f"127.0.0.1:{free_port()}"] for job in ("ps", "worker")}
    ps = multiprocessing.get_context("spawn").Process(target=serve, args=(addresses,))
    ps.start()
    try:
        work(addresses, WORKLOADS[sys.argv[1]])
    finally:
        ps.kill()
    os._exit(0)  # its server has no clean shutdown
