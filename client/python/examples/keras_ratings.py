"""Predicts ratings with Keras, on several workers that share all weights through paramd.

    paramd --data-dir data &
    WORLD_SIZE=2 RANK=0 python keras_ratings.py train &     # or with TF_CONFIG, or alone
    WORLD_SIZE=2 RANK=1 python keras_ratings.py train       # run both again to resume
    python keras_ratings.py evaluate
    python keras_ratings.py serve --user 7

The ratings are made up, from a hidden taste for each user and each item.
"""

import argparse

import keras
import numpy as np

import paramd.tensorflow

JOB, USERS, ITEMS, WIDTH, BATCH = "ratings", 200, 100, 8, 64


def make_ratings(count: int, seed: int) -> tuple[dict[str, np.ndarray], np.ndarray]:
    hidden, random = np.random.default_rng(0), np.random.default_rng(seed)
    users, items = hidden.normal(0.5, 0.5, (USERS, 2)), hidden.normal(0.5, 0.5, (ITEMS, 2))
    user, item = random.integers(USERS, size=count), random.integers(ITEMS, size=count)
    return {"user": user, "item": item}, (users[user] * items[item]).sum(1, keepdims=True)


TRAINING, HELD_OUT = make_ratings(200 * BATCH, seed=1), make_ratings(1000, seed=2)


def make_model(embedding: type = paramd.tensorflow.Embedding) -> keras.Model:
    keras.utils.set_random_seed(0)
    inputs = {name: keras.Input((), dtype="int64", name=name) for name in ("user", "item")}
    user = embedding(USERS, WIDTH, name="users")(inputs["user"])
    item = embedding(ITEMS, WIDTH, name="items")(inputs["item"])
    features = keras.layers.Concatenate()([user, item, user * item])
    hidden = keras.layers.Dense(16, "tanh", name="hidden")(features)
    return keras.Model(inputs, keras.layers.Dense(1, name="rating")(hidden))


def make_optimizer() -> keras.Optimizer:
    return keras.optimizers.SGD(keras.optimizers.schedules.ExponentialDecay(0.1, 1000, 0.5))


def train(address: str, epochs: int) -> None:
    model = make_model()
    with paramd.tensorflow.Worker(model, address, name=JOB, start="auto") as worker:
        optimizer = paramd.tensorflow.Optimizer(worker, make_optimizer())
        model.compile(optimizer, "mse")
        optimizer.build(model.trainable_weights)  # now `iterations` has all workers' steps so far
        ids, ratings = TRAINING
        share = slice(worker.rank, None, worker.size)

        def end_epoch(epoch: int, _: object) -> None:
            worker.barrier()
            if worker.rank == 0:
                worker.save_job(f"epoch{epoch + 1}")

        model.fit(
            {name: column[share] for name, column in ids.items()},
            ratings[share],
            batch_size=BATCH,
            epochs=epochs,
            initial_epoch=int(optimizer.iterations) // (len(ratings) // BATCH),
            shuffle=False,
            callbacks=[keras.callbacks.LambdaCallback(on_epoch_end=end_epoch)],
            verbose=2 if worker.rank == 0 else 0,
        )


def evaluate(address: str) -> None:
    model = make_model()
    with paramd.tensorflow.Worker(model, address, name=JOB, start="resume", rank=0, size=1):
        model.compile(None, "mse")
        error = model.evaluate(*HELD_OUT, batch_size=1000, verbose=0)
    print(f"mean squared error {error:.3f}, against {HELD_OUT[1].var():.3f} for a constant")


def serve(address: str, user: int) -> None:
    model = make_model()
    with paramd.connect(address) as ps:
        replica = ps.replica([variable.name for variable in ps.list(job=JOB)])
    with replica, paramd.tensorflow.Worker(model, replica, name=JOB, start="resume"):
        ratings = model({"user": np.full(ITEMS, user), "item": np.arange(ITEMS)})
    print("best items:", np.argsort(-ratings.numpy().ravel())[:5].tolist())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("command", choices=["train", "evaluate", "serve"])
    parser.add_argument("--server", default="127.0.0.1:7470")
    parser.add_argument("--epochs", type=int, default=4)
    parser.add_argument("--user", type=int, default=0)
    arguments = parser.parse_args()
    if arguments.command == "train":
        train(arguments.server, arguments.epochs)
    elif arguments.command == "evaluate":
        evaluate(arguments.server)
    else:
        serve(arguments.server, arguments.user)
