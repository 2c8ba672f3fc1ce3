"""Starting, saving, resuming, serving, crashes, and several workers."""

import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

pytest.importorskip("tensorflow")

import keras
import tensorflow as tf
from keras import optimizers

import paramd
import paramd.tensorflow as ptf
from keras_models import (
    SummingEmbedding,
    assert_same,
    fit,
    local_model,
    make_data,
    make_model,
    on_paramd,
)
from paramd.tensorflow.ranks import rank_and_size
from support import all_keys

DECAY = optimizers.schedules.ExponentialDecay(0.05, 4, 0.5)


@pytest.fixture
def saving(tmp_path):
    with paramd.local_cluster(shards=2, data_dir=tmp_path / "data") as cluster:
        yield cluster


def together(work, models):
    """Each thread is a worker."""
    with ThreadPoolExecutor(len(models)) as threads:
        return list(threads.map(work, range(len(models)), models))


@pytest.mark.filterwarnings("ignore:.*restoring it drops")
@pytest.mark.parametrize("kind", [optimizers.Adam, optimizers.RMSprop])
def test_resuming_after_a_restart_and_from_a_checkpoint(saving, kind):
    data, theirs = make_data(), local_model(kind(DECAY))
    fit(theirs, data, epochs=2)
    first, second = make_model(), make_model()
    with on_paramd(saving.address, first, kind(DECAY), start="auto") as worker:
        worker.save_job("untrained")
        fit(first, data)
        worker.save_job("half")
        worker.client.save("all")
    with pytest.raises(paramd.InvalidError, match="closed"):
        first(data[0])
    saving.restart(0)
    with on_paramd(saving.address, second, kind(DECAY), start="auto") as worker:
        fit(second, data)
        assert_same(second, theirs)
        for name, epochs in ("half", 1), ("untrained", 2):
            worker.restore_job(name)
            fit(second, data, epochs=epochs)
            assert_same(second, theirs)


def test_a_crash_is_reported_from_inside_a_graph(saving):
    data, ours, theirs = make_data(), make_model(), local_model(optimizers.Adam(0.05, 0.5))
    fit(theirs, data, epochs=2)
    with on_paramd(saving.address, ours, optimizers.Adam(0.05, 0.5)) as worker:
        fit(ours, data)
        worker.client.save("all")
        fit(ours, data)
        saving.restart(0)
        saving.restart(1)
        with pytest.raises(tf.errors.OpError, match="StateLostError"):
            fit(ours, data)
        fit(ours, data)
        assert_same(ours, theirs)


def test_a_crash_that_loses_the_variables_is_not_papered_over():
    with paramd.local_cluster(shards=2) as cluster:
        model = make_model(rows=None)
        on_paramd(cluster.address, model, "sgd")
        fit(model, make_data())
        cluster.restart(1)
        for _ in range(2):
            with pytest.raises(tf.errors.OpError, match="Restore a checkpoint"):
                fit(model, make_data())
        with pytest.raises(paramd.NotFoundError, match="Restore"):
            ptf.Worker(make_model(rows=None), cluster.address, start="auto")


def test_auto_does_not_start_over_when_a_crash_has_taken_the_whole_job(saving):
    with on_paramd(saving.address, make_model(), "sgd") as worker:
        fit(worker.model, make_data())
        worker.save_job("good")
    saving.restart(0)
    saving.restart(1)
    with pytest.raises(paramd.NotFoundError, match="has lost state"):
        ptf.Worker(make_model(), saving.address, start="auto")


def test_the_shards_refusals_come_out_of_a_graph(ps):
    model = make_model(rows=None, max_rows=4)
    on_paramd(ps, model, "sgd")
    with pytest.raises(tf.errors.OpError, match="ExhaustedError.*max_rows"):
        fit(model, make_data())


def test_weight_files_go_both_ways(ps, tmp_path):
    path, data = tmp_path / "a.weights.h5", make_data()
    theirs, ours = local_model(optimizers.SGD(0.1)), make_model()
    fit(theirs, data)
    theirs.save_weights(path)
    ours.load_weights(path)
    on_paramd(ps, ours, optimizers.SGD(0.1), start="loaded")
    for model in ours, theirs:
        fit(model, data)
    ours.save_weights(path)
    back = make_model(keras.layers.Embedding)
    back.load_weights(path)
    assert_same(back, theirs)


@pytest.mark.parametrize("rows", [40, None])
def test_a_weight_file_has_the_optimizers_state(ps, tmp_path, rows):
    path, model = tmp_path / "a.weights.h5", make_model(rows=rows)
    on_paramd(ps, model, optimizers.Adam(DECAY), lazy=True)
    fit(model, make_data(2))
    model.save_weights(path)
    results = []
    for _ in range(2):
        fit(model, make_data(seed=1))
        results.append([model(make_data()[0]).numpy()])
        model.load_weights(path)
    assert_same(*results, 0)
    if rows is None:
        assert all_keys(model.layers[0].variable) == sorted(set(make_data(2)[0].flat))
        with pytest.raises(paramd.InvalidError, match="keyed"):
            model.get_weights()


def test_another_optimizers_state_is_refused(ps, tmp_path):
    ours, theirs = make_model(), local_model("adam")
    on_paramd(ps, ours, "adam")
    for model in ours, theirs:
        fit(model, make_data())
    theirs.save_weights(tmp_path / "a.weights.h5")
    with pytest.raises(ValueError, match="another optimizer's state"):
        ours.load_weights(tmp_path / "a.weights.h5")
    with pytest.raises(paramd.InvalidError, match="new optimizer"):
        on_paramd(ps, make_model(), theirs.optimizer, name="other")


@pytest.mark.parametrize("options", [{}, {"rows": None, "max_rows": 1000}], ids=str)
def test_a_model_file_starts_another_job(ps, tmp_path, options):
    path, data, model = tmp_path / "a.keras", make_data(), make_model(**options)
    on_paramd(ps, model, optimizers.Adagrad(0.5))
    fit(model, data)
    model.save(path)
    with pytest.raises(paramd.InvalidError, match="compile=False"):
        keras.saving.load_model(path)
    loaded = keras.saving.load_model(path, compile=False)
    ptf.Worker(loaded, ps, start="loaded", name="other")
    assert_same([loaded(data[0])], [model(data[0])], 0)
    assert loaded.layers[0].variable.describe().options.get("max_rows") == options.get("max_rows")


def test_a_lone_workers_writes_reach_the_shards(ps):
    model = make_model()
    with ptf.Worker(model, ps, start="fresh"):
        model.set_weights([np.full_like(each, 2) for each in model.get_weights()])
    assert [ps[name].pull().min() for name in ps] == [2, 2, 2]


def test_evaluating_and_serving(ps):
    def make(mean):
        model = make_model(rows=None, between=keras.layers.Normalization)
        model.layers[2].adapt(np.arange(8.0).reshape(2, 4) + mean)
        return model

    data, trained, reader, served = make_data(), make(3), make(0), make(0)
    on_paramd(ps, trained, optimizers.SGD(0.01))
    evaluator = ptf.Worker(reader, ps, start="resume")
    fit(trained, data)
    evaluator.pull()
    with ps.replica(list(ps)) as replica:
        worker = ptf.Worker(served, replica, start="resume")
        for model in reader, served:
            assert_same([model.predict(data[0], verbose=0)], [trained(data[0])])
        with pytest.raises(paramd.InvalidError, match="only reads"):
            ptf.Optimizer(worker, "sgd")


def test_a_reader_cannot_overwrite_a_table(ps):
    ptf.Worker(make_model(), ps, start="fresh")
    reader = make_model()
    ptf.Worker(reader, ps, start="resume")
    with pytest.raises(paramd.InvalidError, match="other workers"):
        reader.set_weights(reader.get_weights())


def test_what_the_shards_have_must_fit_the_model(ps):
    model = make_model()
    on_paramd(ps, model, "adam")
    fit(model, make_data())
    deeper = make_model(between=lambda: keras.layers.Dense(4))
    for other, options, cause in [
        (make_model(rows=41), {"start": "auto"}, r"\(40, 4\) on the shards"),
        (make_model(), {"start": "resume", "name": "other"}, "lack other/words.embeddings"),
        (make_model(), {"start": "loaded"}, "none were loaded"),
        (deeper, {"start": "auto"}, "names of their own"),
        (model, {"start": "fresh"}, "has had a paramd Worker"),
        (keras.Sequential([keras.layers.Dense(1)]), {"start": "fresh"}, "build it first"),
        (make_model(), {"start": "new"}, "start must be"),
        (make_model(), {"start": "auto", "rank": 1}, "rank 1"),
    ]:
        with pytest.raises(paramd.Error, match=cause):
            ptf.Worker(other, ps, **options)
    again = make_model()
    on_paramd(ps, again, "adagrad", start="resume")
    with pytest.raises(paramd.ConflictError, match="another optimizer"):
        fit(again, make_data())
    ptf.Worker(make_model(rows=None, admit_after=2), ps, start="fresh")
    with pytest.raises(paramd.InvalidError, match="afresh"):
        model(make_data()[0])
    with pytest.raises(paramd.ConflictError, match="admit_after=2"):
        ptf.Worker(make_model(rows=None, admit_after=3), ps, start="resume")


def test_a_subclassed_model(ps):
    class Model(keras.Model):
        def __init__(self, embedding):
            super().__init__()
            keras.utils.set_random_seed(0)
            self.table = embedding(40, 4)
            self.stack = [keras.layers.Dense(2), keras.layers.Dense(1)]
            self(keras.Input((3,), dtype="int64"))

        def call(self, ids):
            return self.stack[1](self.stack[0](self.table(ids[:, 0]) + self.table(ids[:, 1])))

    ours, theirs = Model(ptf.Embedding), Model(keras.layers.Embedding)
    on_paramd(ps, ours, optimizers.SGD(0.1))
    theirs.compile(optimizers.SGD(0.1), "mse")
    for model in ours, theirs:
        fit(model, make_data(repeats=True))
    assert_same(ours, theirs)
    assert {"model/embedding.embeddings", "model/dense.bias", "model/dense_1.bias"} < set(ps)


@pytest.mark.parametrize("kind", [optimizers.Adam, optimizers.RMSprop])
def test_sync_workers_match_one_process_with_their_batches_joined(cluster, kind):
    ids, labels = make_data(repeats=True)
    theirs, models = local_model(kind(DECAY), SummingEmbedding), [make_model(), make_model()]
    models[1].layers[-1].bias.assign([5.0])  # rank 0's values count
    fit(theirs, (ids, labels))

    def work(rank, model):
        options = {"mode": "sync", "rank": rank, "size": 2, "sum_repeats": True}
        with on_paramd(cluster.address, model, kind(DECAY), **options):
            fit(model, (ids[rank::2], labels[rank::2]), batch_size=2)
            return model.get_weights()

    for weights in together(work, models):
        assert_same(weights, theirs)


@pytest.mark.parametrize("options", [{}, {"mode": "stale", "staleness": 1}], ids=str)
def test_async_workers_share_every_weight(cluster, ps, options):
    def work(rank, model):
        given = {"start": "auto", "rank": rank, "size": 2, **options}
        with on_paramd(cluster.address, model, optimizers.Adam(DECAY), **given) as worker:
            fit(model, make_data(3 + rank, seed=rank))
            worker.barrier()
            return model.get_weights(), int(model.optimizer.iterations)

    models = [make_model(between=keras.layers.BatchNormalization) for _ in range(2)]
    (first, steps), (second, other_steps) = together(work, models)
    assert_same(first, second, 0)
    assert steps == other_steps == ps["model/dense.kernel"].step == 7
    assert (ps["model/batch_normalization.moving_variance"].pull() < 1).all()


def test_one_of_several_workers_cannot_change_its_copy_unnoticed(cluster, ps):
    def work(rank, model):
        with on_paramd(cluster.address, model, "sgd", rank=rank, size=2) as worker:
            fit(model, make_data())
            worker.barrier()
            if rank == 0:
                with pytest.raises(paramd.InvalidError, match="other workers"):
                    model.set_weights(model.get_weights())
                model.layers[-1].bias.assign([5.0])
                with pytest.raises(tf.errors.OpError, match="changed on this worker alone"):
                    fit(model, make_data())
                worker.assign()

    together(work, [make_model(), make_model()])
    assert ps["model/dense.bias"].pull().tolist() == [5]


def test_a_worker_restarts_alone(cluster):
    def start(rank, model):
        worker = on_paramd(cluster.address, model, "rmsprop", start="auto", rank=rank, size=2)
        fit(model, make_data())
        return worker

    first, second = together(start, [make_model(), make_model()])
    second.close()
    with first, start(1, make_model()) as again:
        assert int(again.model.optimizer.iterations) == 18


def test_several_workers_cannot_let_a_weight_rest_under_adam(cluster):
    def work(rank, model):
        with on_paramd(cluster.address, model, "adam", rank=rank, size=2):
            weights = model.trainable_weights[1:]
            ones = [tf.ones(each.shape) for each in weights]
            model.optimizer.build(weights)
            model.optimizer.apply(ones[:1], weights[:1])
            with pytest.raises(paramd.InvalidError, match="an Optimizer of its own"):
                model.optimizer.apply(ones, weights)

    together(work, [make_model(), make_model()])


def test_backup_and_restore(ps, tmp_path):
    data, theirs = make_data(), local_model(optimizers.Nadam(DECAY))
    fit(theirs, data, epochs=2)
    for epochs in 1, 2:
        ours = make_model()
        on_paramd(ps, ours, optimizers.Nadam(DECAY))
        backup = keras.callbacks.BackupAndRestore(str(tmp_path), delete_checkpoint=False)
        assert len(fit(ours, data, epochs=epochs, callbacks=[backup])["loss"]) == 1
    assert_same(ours, theirs)


def test_a_recurrent_layers_state_stays_on_its_worker(ps):
    layer = keras.layers.SimpleRNN(2, stateful=True, name="rnn")
    ptf.Worker(keras.Sequential([keras.Input((3, 1), batch_size=4), layer]), ps, start="fresh")
    assert [name.rpartition(".")[2] for name in ps] == ["bias", "kernel", "recurrent_kernel"]


def test_ranks_come_from_tf_config(monkeypatch):
    def task(kind, index, start="auto"):
        cluster = {"chief": ["a"], "worker": ["b", "c"], "ps": ["d"]}
        config = {"cluster": cluster, "task": {"type": kind, "index": index}}
        monkeypatch.setenv("TF_CONFIG", json.dumps(config))
        return rank_and_size(None, None, start)

    assert [task("chief", 0), task("worker", 1)] == [(0, 3), (2, 3)]
    assert task("evaluator", 0, "resume") == (0, 1)
    for kind in "evaluator", "ps":
        with pytest.raises(paramd.InvalidError, match=kind):
            task(kind, 0)
    monkeypatch.setenv("TF_CONFIG", "{")
    with pytest.raises(paramd.InvalidError, match="TF_CONFIG"):
        rank_and_size(None, None, "auto")
