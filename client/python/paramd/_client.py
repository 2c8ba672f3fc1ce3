"""Connecting, and every call that is about the cluster or about several variables."""

from __future__ import annotations

import builtins
import os
import threading
import warnings
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, Self, TypeVar

from paramd import _native
from paramd._arrays import Array, Values, VariableShape
from paramd._connection import Connection
from paramd._definition import (
    Distribution,
    Optimizer,
    OptionValue,
    dtype_number,
    encode_init,
    encode_options,
    encode_shape,
    read_shape,
)
from paramd._enums import (
    LAYOUTS,
    LOCKINGS,
    MODES,
    WIRES,
    Layout,
    Locking,
    Mode,
    Transport,
    Wire,
    number_of,
    unsigned,
)
from paramd._errors import CheckpointWarning, InvalidError, NotFoundError
from paramd._files import FilePath, FileTensor, transfer
from paramd._follower import Follower
from paramd._future import Future
from paramd._group import Group
from paramd._items import (
    Batch,
    Gradients,
    Outputs,
    Wanted,
    batch_items,
    pull_items,
    push_items,
)
from paramd._managed import (
    Comparison,
    Nodes,
    ScalePlan,
    encode_size,
    read_comparison,
    read_nodes,
    read_plan,
)
from paramd._replica import Replica
from paramd._reports import (
    Checkpoint,
    Description,
    Job,
    Loss,
    Status,
    WorkerStatus,
    read_description,
    read_job,
    read_shard_status,
    read_worker,
)
from paramd._rows import with_rows
from paramd._variable import Variable, Variables, name_of, names_of

T = TypeVar("T")
Progress = Callable[[str, int, int], object]


def connect(
    address: str = "127.0.0.1:7470",
    timeout: float | None = None,
    *,
    connect_timeout: float | None = None,
    keepalive: float | None = None,
    cluster_name: str | None = None,
    lazy: bool = False,
    ca_file: str | os.PathLike[str] | None = None,
    cert_file: str | os.PathLike[str] | None = None,
    key_file: str | os.PathLike[str] | None = None,
    token_file: str | os.PathLike[str] | None = None,
    transport: Transport | None = None,
) -> Client:
    """Connects to the cluster of the daemon at `address`, and waits until all its shards are up.

    `address` may have several, between commas, of which any one will do.
    `timeout` is in seconds for each call, 30 by default, and `connect_timeout` for this one.
    `keepalive` is the silence before a shard is pinged. With `cluster_name`, any other cluster is
    refused. With `lazy`, it does not wait for the other shards until a call needs them.

    `ca_file` turns TLS on, `cert_file` and `key_file` are for mutual TLS, and `token_file` holds a
    token. Each defaults to the environment's PARAMD_CA_FILE and so on; "" is none.

    `transport` is "auto", which shares memory with the shards on this host, or "tcp" or "shm",
    which insist. It defaults to the environment's PARAMD_TRANSPORT, and else to "auto".
    """
    files = (ca_file, cert_file, key_file, token_file)
    ca, cert, key, token = (os.fspath(f) if isinstance(f, os.PathLike) else f for f in files)
    native = _native.connect(
        address,
        timeout,
        connect_timeout,
        keepalive,
        cluster_name,
        lazy,
        ca,
        cert,
        key,
        token,
        transport,
    )
    return Client(address, native)


def _run_task(
    task: Callable[..., None],
    name: str | None,
    job: str | None,
    timeout: float | None,
    progress: Progress | None,
    *,
    variables: tuple[str, ...] = (),
    into: tuple[str, ...] = (),
    into_job: str | None = None,
    weights_only: bool = False,
    consistent: bool = False,
    incremental: bool = False,
) -> None:
    """A save, a restore or a verification, whose warnings are raised once it has succeeded."""
    messages: list[str] = []
    warn = messages.append
    flags = weights_only, consistent, incremental
    task(name, job, variables, into, into_job, *flags, timeout, progress, warn)
    for message in messages:
        warnings.warn(f"paramd checkpoint: {message}", CheckpointWarning, stacklevel=3)


def _warn_operator(message: str) -> None:
    """The extension calls it while a method of a client waits."""
    warnings.warn(f"paramd cluster: {message}", RuntimeWarning, stacklevel=3)


class Client:
    """A connection to a cluster, from `connect`. Threads may share it, but not processes."""

    def __init__(self, address: str, native: _native.Client) -> None:
        self.address = address
        self._connection = Connection(native)
        self._variables: weakref.WeakValueDictionary[int, Variable] = weakref.WeakValueDictionary()
        self._variables_lock = threading.RLock()
        weakref.finalize(self, self._connection.close)

    def __repr__(self) -> str:
        return f"<paramd.Client {self.address}>"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Waits for pushes and writes in the background, cancels all else, and leaves groups."""
        self._connection.close()

    def status(self) -> Status:
        """Asks every shard. One that fails does not fail the call."""
        name, epoch, shards, loss = self._connection.native().status()
        statuses = [read_shard_status(shard) for shard in shards]
        return Status(name, epoch, statuses, Loss(*loss) if loss else None)

    def create(
        self,
        name: str,
        shape: Iterable[int | None] | int | None = None,
        dtype: object = "float32",
        *,
        init: Distribution | Values = 0.0,
        optimizer: Optimizer | None = None,
        locking: Locking = "mutex",
        layout: Layout = "auto",
        seed: int = 0,
        **options: OptionValue,
    ) -> Variable:
        """Creates a variable, or opens it if it has that definition, or had it before it grew.

        Every worker may call it: the first one's values win. `shape` may be left out if `init` is
        an array. `options` add to the optimizer's; `rounding` is one that needs no optimizer.

        With None as its first axis the variable is keyed, and also has the options `admit_after`,
        `admit_keys`, `max_rows`, `when_full`, `idle_steps` and `idle_seconds`. See docs/keyed.md.
        """
        if not isinstance(optimizer, Optimizer | None):
            raise InvalidError(f"optimizer must be a paramd.Optimizer, not {optimizer!r}")
        stored_dtype = dtype_number(dtype)
        initializer, values = encode_init(init, stored_dtype)
        axes = read_shape(shape, values)
        handle = self._connection.native().create(
            name,
            stored_dtype,
            encode_shape(axes),
            initializer,
            values,
            unsigned("seed", seed, 64),
            optimizer.rule if optimizer else None,
            encode_options(optimizer.options | options if optimizer else options),
            number_of("locking", locking, LOCKINGS),
            number_of("layout", layout, LAYOUTS),
        )
        return self._variable(*handle, name, axes, stored_dtype)

    def open(self, name: str) -> Variable:
        """Finds an existing variable, as `client[name]` does."""
        handle = self._connection.native().open(name)
        description = self.describe(name)
        return self._variable(*handle, name, description.shape, dtype_number(description.dtype))

    def __getitem__(self, name: str) -> Variable:
        return self.open(name)

    def __contains__(self, name: str) -> bool:
        try:
            self.describe(name)
        except NotFoundError:
            return False
        return True

    def __iter__(self) -> Iterator[str]:
        return (description.name for description in self.list())

    def describe(self, name: str) -> Description:
        return read_description(self._connection.native().describe(name))

    def list(self, *, job: str | None = None) -> builtins.list[Description]:
        """Describes every variable, or a job's, in order of name."""
        return [read_description(fields) for fields in self._connection.native().list(job)]

    def drop(self, variable: Variable | str) -> None:
        self._connection.native().drop(name_of(variable))

    def pull(
        self,
        wanted: Wanted,
        *,
        out: Outputs | None = None,
        wire: Wire | None = None,
        read_only: bool = False,
        timeout: float | None = None,
    ) -> dict[Variable, Array]:
        """Pulls {variable: ids or None} in one round trip. `out` may have buffers for some."""
        items, results = pull_items(wanted, out, wire, read_only)
        self._connection.native().run(items, None, timeout)
        return results

    def push(
        self,
        gradients: Gradients,
        *,
        lr: float | None = None,
        wire: Wire | None = None,
        clip_global_norm: float | None = None,
        timeout: float | None = None,
    ) -> None:
        """Pushes {variable: gradient or (ids, gradient)} in one round trip."""
        self._connection.native().run(push_items(gradients, lr, wire), clip_global_norm, timeout)

    def push_pull(
        self,
        gradients: Gradients,
        wanted: Wanted,
        *,
        lr: float | None = None,
        out: Outputs | None = None,
        wire: Wire | None = None,
        read_only: bool = False,
        clip_global_norm: float | None = None,
        timeout: float | None = None,
    ) -> dict[Variable, Array]:
        """`push`, and then `pull` of the new weights, in one round trip."""
        pulls, results = pull_items(wanted, out, wire, read_only)
        items = push_items(gradients, lr, wire) + pulls
        self._connection.native().run(items, clip_global_norm, timeout)
        return results

    def run(
        self, batch: Batch, *, clip_global_norm: float | None = None, timeout: float | None = None
    ) -> builtins.list[Any]:
        """Does a batch's pushes, then its writes, then its pulls, in one round trip.

        It returns a result for each item, in the order given: an array, or None if there is none.
        """
        items, results = batch_items(batch)
        self._connection.native().run(items, clip_global_norm, timeout)
        return results

    def pull_async(
        self,
        wanted: Wanted,
        *,
        out: Outputs | None = None,
        wire: Wire | None = None,
        read_only: bool = False,
        timeout: float | None = None,
    ) -> Future[dict[Variable, Array]]:
        return self._start(*pull_items(wanted, out, wire, read_only), None, timeout)

    def push_async(
        self,
        gradients: Gradients,
        *,
        lr: float | None = None,
        wire: Wire | None = None,
        clip_global_norm: float | None = None,
        timeout: float | None = None,
    ) -> Future[None]:
        return self._start(push_items(gradients, lr, wire), None, clip_global_norm, timeout)

    def run_async(
        self, batch: Batch, *, clip_global_norm: float | None = None, timeout: float | None = None
    ) -> Future[builtins.list[Any]]:
        return self._start(*batch_items(batch), clip_global_norm, timeout)

    def replica(
        self,
        variables: Variables,
        *,
        interval: float | None = None,
        average: bool = False,
        wire: Wire | None = None,
    ) -> Replica:
        """Copies variables into this process, and keeps them current. See docs/following.md.

        It returns once they are whole. A round begins every `interval` seconds, 1 by default.
        `average` follows that slot in place of the weights. The rows are also kept as `wire`.
        """
        names = names_of(variables)
        descriptions = [self.describe(name) for name in names]
        native = self._connection.native().replicate(
            names, interval, average, number_of("wire", wire, WIRES), None
        )
        return Replica(native, descriptions, average)

    def follow(
        self,
        variables: Variables,
        *,
        interval: float | None = None,
        average: bool = False,
        wire: Wire | None = None,
        cursor: str | None = None,
    ) -> Follower:
        """Subscribes to the changes of variables, with the options of `replica`.

        It begins with a snapshot, or after the `cursor` of a follower with the same options.
        """
        names = names_of(variables)
        descriptions = [self.describe(name) for name in names]
        native = self._connection.native().follow(
            names, interval, average, number_of("wire", wire, WIRES), cursor
        )
        return Follower(native, descriptions)

    def join(
        self,
        name: str,
        rank: int,
        size: int,
        mode: Mode = "sync",
        *,
        staleness: int = 0,
        lease: float | None = None,
        step_timeout: float | None = None,
    ) -> Group:
        """Takes a rank in a group, without waiting for the others. See docs/groups.md.

        A worker that dies is dropped after `lease` seconds, 10 by default, and one that keeps the
        others waiting after `step_timeout`, 60 by default.
        """
        native = self._connection.native().join(
            name,
            unsigned("rank", rank, 32),
            unsigned("size", size, 32),
            number_of("mode", mode, MODES),
            unsigned("staleness", staleness, 32),
            lease,
            step_timeout,
        )
        return Group(self, self._connection, native, name, rank, size, mode)

    def workers(self) -> builtins.list[WorkerStatus]:
        """Every rank of every group."""
        return [read_worker(fields) for fields in self._connection.native().workers()]

    def save(
        self,
        name: str,
        *,
        timeout: float | None = None,
        progress: Progress | None = None,
        job: str | None = None,
        incremental: bool = False,
    ) -> None:
        """Saves a checkpoint under the daemons' data directory. See docs/checkpoints.md.

        `timeout` is for the whole, and an hour by default. `progress` is called with the phase, the
        bytes that are done, and all of them. With `job` it saves only that job's variables. An
        `incremental` save writes only the rows that changed since the last save.
        """
        _run_task(
            self._connection.native().save, name, job, timeout, progress, incremental=incremental
        )

    def restore(
        self,
        name: str | None = None,
        *,
        variables: Variables | None = None,
        weights_only: bool = False,
        timeout: float | None = None,
        progress: Progress | None = None,
        consistent: bool = False,
        job: str | None = None,
        into: Mapping[str, str] | None = None,
        into_job: str | None = None,
    ) -> None:
        """Makes the cluster what it was at a checkpoint, by default the newest.

        With `consistent` that is the newest that is not from after a loss of state.
        With `job` it is one of that job's checkpoints, and other jobs are left alone.
        With `variables` or `weights_only` it is a warm start, which leaves all else alone.

        With `into`, which maps saved names to new ones, or with `into_job`, it makes new variables
        and disturbs no worker.
        """
        if into is not None and (variables is not None or not isinstance(into, Mapping)):
            raise InvalidError("into is a dict from saved names to new ones, in place of variables")
        variables = variables if into is None else list(into)
        names = () if variables is None else names_of(variables)
        if variables is not None and not names:
            raise InvalidError("the list of variables to restore is empty")
        restore = self._connection.native().restore
        _run_task(
            restore,
            name,
            job,
            timeout,
            progress,
            variables=names,
            into=tuple(into.values()) if into else (),
            into_job=into_job,
            weights_only=weights_only,
            consistent=consistent,
        )

    def verify(
        self,
        name: str | None = None,
        *,
        timeout: float | None = None,
        progress: Progress | None = None,
        consistent: bool = False,
        job: str | None = None,
    ) -> None:
        """Has the shards read a checkpoint, and raises unless it is intact."""
        _run_task(
            self._connection.native().verify, name, job, timeout, progress, consistent=consistent
        )

    def accept_loss(self) -> None:
        """Goes on from the model as it is, after a shard has lost state. See docs/recovery.md."""
        self._connection.native().accept_loss()

    def checkpoints(self, *, job: str | None = None) -> builtins.list[Checkpoint]:
        """The complete ones of the cluster, or of a job, oldest first."""
        return [Checkpoint(*fields) for fields in self._connection.native().checkpoints(job)]

    def delete_checkpoint(self, name: str, *, job: str | None = None) -> None:
        _run_task(self._connection.native().delete_checkpoint, name, job, None, None)

    def jobs(self) -> builtins.list[Job]:
        """Every job, in order of name. See docs/jobs.md."""
        return [read_job(fields) for fields in self._connection.native().jobs()]

    def copy_job(self, job: str, new_job: str) -> None:
        """Copies all its variables on the servers, or none, with `new_job` in their names."""
        self._connection.native().copy_job(job, new_job)

    def drop_job(self, job: str) -> None:
        """Drops all its variables. Its checkpoints and its quota stay."""
        self._connection.native().drop_job(job)

    def set_quota(self, job: str, size: int | None) -> None:
        """Limits a job to that many bytes over the whole cluster. None lifts the limit."""
        if size is not None and size <= 0:
            raise InvalidError(f"a quota is a positive number of bytes, or None, not {size}")
        self._connection.native().set_quota(job, size or 0)

    def nodes(self) -> Nodes:
        """Who is what in a managed cluster. See docs/high-availability.md."""
        return read_nodes(self._connection.native().nodes())

    def scale(
        self,
        *,
        shards: int | None = None,
        standbys: int | None = None,
        rate: int | None = None,
        timeout: float | None = None,
        progress: Progress | None = None,
    ) -> None:
        """Sets the number of shards and of standbys, if given, and waits until all is settled.

        A number of shards that does not fit raises ExhaustedError, and changes nothing. For more
        standbys it waits for more nodes. `rate` is the most bytes to copy in a second, and 0 lifts
        a running move's limit. Here and below, `progress` is as for `save`, and with no `timeout`
        it gives up after an hour without progress. The cluster goes on if the wait ends.
        """
        how = timeout, progress, _warn_operator
        self._connection.native().scale(how, encode_size(shards, standbys, rate))

    def plan_scale(
        self,
        *,
        shards: int,
        standbys: int | None = None,
        rate: int | None = None,
        timeout: float | None = None,
    ) -> ScalePlan:
        """What `scale` would move. It changes nothing, and the result is true only if it fits."""
        how, size = (timeout, None, _warn_operator), encode_size(shards, standbys, rate)
        return read_plan(self._connection.native().plan_scale(how, size))

    def cancel_scale(
        self, *, timeout: float | None = None, progress: Progress | None = None
    ) -> None:
        """Undoes a running move. It raises ConflictError if there is none, or it is too late."""
        self._connection.native().cancel_scale((timeout, progress, _warn_operator))

    def switchover(
        self, shard: int, *, timeout: float | None = None, progress: Progress | None = None
    ) -> None:
        """Has the shard's primary trade places with a standby."""
        how = timeout, progress, _warn_operator
        self._connection.native().switchover(how, unsigned("shard", shard, 32))

    def drain(
        self, address: str, *, timeout: float | None = None, progress: Progress | None = None
    ) -> None:
        """Moves a node's copy elsewhere, so that it can go. One that is down is forgotten."""
        self._connection.native().drain((timeout, progress, _warn_operator), address)

    def compare(
        self, *, timeout: float | None = None, progress: Progress | None = None
    ) -> Comparison:
        """Compares standbys with their primaries. The result is true only if all are equal."""
        how = timeout, progress, _warn_operator
        return read_comparison(*self._connection.native().compare(how))

    def recover(
        self, shard: int, *, timeout: float | None = None, progress: Progress | None = None
    ) -> None:
        """Gives up a lost shard's state for its newest checkpoint.

        First stop any node of the shard that is frozen or cut off, since it could go on serving.
        """
        how = timeout, progress, _warn_operator
        self._connection.native().recover(how, unsigned("shard", shard, 32))

    def rebuild(self, *, timeout: float | None = None, progress: Progress | None = None) -> None:
        """After etcd was wiped or restored: has the nodes write back the map that they remember."""
        self._connection.native().rebuild((timeout, progress, _warn_operator))

    def export(
        self,
        path: FilePath,
        variables: Variables | None = None,
        *,
        job: str | None = None,
        strip_prefix: str = "",
        add_prefix: str = "",
        average: bool = False,
    ) -> builtins.list[FileTensor]:
        """Writes the weights to one safetensors file, as `paramctl export` does."""
        names = None if variables is None else names_of(variables)
        renaming = job, strip_prefix, add_prefix
        export = self._connection.native().export
        return transfer(export, "written", path, names, renaming, average=average)

    def import_(
        self,
        path: FilePath,
        tensors: Iterable[str] | str | None = None,
        *,
        job: str | None = None,
        strip_prefix: str = "",
        add_prefix: str = "",
        skip: Iterable[str] | str = (),
        optimizer: Optimizer | None = None,
    ) -> builtins.list[FileTensor]:
        """Loads a safetensors file, or a model's index or folder, as `paramctl import` does.

        `optimizer` is for the variables that it creates.
        """
        names = None if tensors is None else names_of(tensors)
        renaming = job, strip_prefix, add_prefix
        import_ = self._connection.native().import_
        return transfer(
            import_, "assigned", path, names, renaming, skip=names_of(skip), optimizer=optimizer
        )

    def _start(
        self,
        items: builtins.list[_native.Item],
        value: T,
        clip_global_norm: float | None,
        timeout: float | None,
    ) -> Future[T]:
        ticket = self._connection.start(items, clip_global_norm, timeout)
        return Future(self, self._connection, ticket, value)

    def _variable(
        self, handle: object, address: int, rows: int, name: str, shape: VariableShape, dtype: int
    ) -> Variable:
        """One object for each variable, so that any handle on it finds it in a dict of results."""
        with self._variables_lock:
            variable = Variable(self, self._connection, handle, name, with_rows(shape, rows), dtype)
            return self._variables.setdefault(address, variable)

    def _reopen(self, variable: Variable, name: str) -> None:
        """Makes that object the one for the variable as it is now."""
        handle, address, rows = self._connection.native().open(name)
        with self._variables_lock:
            for old in [key for key, each in self._variables.items() if each is variable]:
                del self._variables[old]
            variable.name, variable._handle = name, handle
            variable._take_shape(with_rows(variable.shape, rows))
            self._variables[address] = variable
