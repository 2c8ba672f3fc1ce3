"""Mishaps and chores in a seeded order, against real daemons.

After each, the model is right or `paramctl doctor` fails, and its advice then gives a model from
one moment. PARAMD_DAYS=N plays that many seeds.
"""

import os
import random
import shutil

import pytest

from hosts import carry_on, train, weights

STEPS = 30
FULL_DISK_BYTES = 20_000


class Day:
    def __init__(self, hosts, seed):
        self.hosts, self.random = hosts, random.Random(seed)
        self.ps = hosts.enter_context(hosts.connect())
        self.value = 0  # that every weight should have. Each push adds another amount
        self.moments = {0}
        self.saved = {}
        self.copies = {}  # of shards' directories, made while they were stopped
        self.volumes = []  # that a shard has been started without, and which count as backups
        self.is_hurt = False  # something may have been lost since the last restore
        self.names = (f"n{number}" for number in range(10**6))
        carry_on(self.ps)
        self.save()

    def any_shard(self):
        return self.random.randrange(self.hosts.size)

    def train(self):
        amount = self.random.randrange(1, 1000)
        if self.random.random() < 0.5:
            carry_on(self.ps)  # which has slept since it last trained
            train(self.ps, amount)
        else:
            with self.hosts.connect() as passer_by:
                train(passer_by, amount)
        self.value += amount
        self.moments.add(self.value)

    def save(self):
        name = next(self.names)
        self.hosts.ctl("save", name)
        if not self.is_hurt:
            self.saved[name] = self.value

    def wait(self):
        """The timer runs only here, since a save that overlaps a push holds two moments."""
        self.hosts.stop(0)
        self.hosts.start(0, flags=["--save-every=0.1s"])
        self.hosts.wait_for_timed_saves(2)
        self.hosts.stop(0)
        self.hosts.start(0)

    def restart(self):
        shard = self.any_shard()
        self.hosts.stop(shard)
        self.copies[shard] = self.hosts.root / next(self.names)
        shutil.copytree(self.hosts.directory(shard), self.copies[shard])
        self.hosts.start(shard)

    def crash(self):
        count = self.random.choice([1, 1, self.hosts.size])
        self.hosts.crash(*self.random.sample(range(self.hosts.size), count))
        self.is_hurt = True

    def replace_directory(self, shard, other):
        self.hosts.stop(shard)
        self.volumes.append(self.hosts.directory(shard).rename(self.hosts.root / next(self.names)))
        if other:
            other.rename(self.hosts.directory(shard))
        self.hosts.start(shard)
        self.is_hurt = True

    def lose_directory(self):
        self.replace_directory(self.any_shard(), None)

    def use_old_copy(self):
        if self.copies:
            self.replace_directory(*self.copies.popitem())

    def swap_directories(self):
        if self.hosts.size == 1:
            return
        self.train()
        shard, other = self.random.sample(range(self.hosts.size), 2)
        self.hosts.stop(shard, other)
        self.hosts.refusal(shard, f"--data-dir={self.hosts.directory(other)}", "--check-config")
        self.hosts.start(shard, other)

    def fill_disk(self):
        shard = self.any_shard()
        self.hosts.limit_files(shard, FULL_DISK_BYTES)
        assert self.hosts.run("save", next(self.names)).returncode == 1
        assert {"disk_low", "save_failed"} <= self.hosts.checks()
        self.hosts.limit_files(shard)
        self.hosts.stop(shard)  # for a log that is whole again
        self.hosts.start(shard)

    def put_backups_back(self):
        self.hosts.copy_checkpoints(self.volumes, range(self.hosts.size))
        self.volumes.clear()

    def restore(self):
        name = self.random.choice(sorted(self.saved))
        self.put_backups_back()
        self.hosts.ctl("restore", name)
        self.value, self.is_hurt = self.saved[name], False

    def resize(self):
        self.follow_advice()
        self.save()
        self.ps.close()
        self.hosts.resize(self.random.choice([n for n in (1, 2, 3) if n != self.hosts.size]))
        self.copies.clear()
        self.ps = self.hosts.enter_context(self.hosts.connect())

    def follow_advice(self):
        if "state_lost" in self.hosts.checks():
            self.put_backups_back()
            self.hosts.ctl("restore", "--consistent")
            carry_on(self.ps)
            (self.value,) = weights(self.ps)
            assert self.value in self.moments
        self.is_hurt = False
        if self.hosts.checks():
            self.save()
        assert not self.hosts.checks()
        carry_on(self.ps)
        assert weights(self.ps) == {self.value}

    def check(self):
        if self.hosts.size == 1:  # a lone shard has no other witness
            carry_on(self.ps)
        with self.hosts.connect() as observer:
            carry_on(observer)
            is_right = weights(observer) == {self.value}
        says_lost = "state_lost" in self.hosts.checks()
        assert is_right or says_lost, "a wrong model passes for a safe one"
        assert self.is_hurt or (is_right and not says_lost), "a false alarm"


@pytest.mark.parametrize("seed", range(int(os.environ.get("PARAMD_DAYS", "4"))))
def test_an_operators_day(start_hosts, seed):
    day = Day(start_hosts(2 + seed % 2, "--keep=2"), seed)
    chores = [day.save, day.wait, day.restart, day.restore, day.resize, day.follow_advice]
    mishaps = [day.crash, day.lose_directory, day.use_old_copy, day.swap_directories, day.fill_disk]
    for step in day.random.choices([day.train] * 4 + chores + mishaps, k=STEPS):
        print(f"---- {step.__name__}")
        step()
        day.check()
    day.follow_advice()
