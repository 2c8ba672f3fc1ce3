"""Growth, renaming and copies hold through failovers and moves."""

import numpy as np

import paramd
from failing import IDS, ROWS, Background, Counter, crash, switch_over
from moving import MAY_BE_HELD_UP, Scalable
from support import all_keys

INIT = paramd.Normal(0, 1)


class Changer:
    """Makes every kind of change, one of them to a Counter's variable, and checks each."""

    def __init__(self, ps):
        self.ps = ps
        self.rounds = 0
        self.still = ps.create("still-0", (20_000, 4), init=INIT)
        self.values = self.still.pull()
        self.keyed = ps.create("keyed", (None, 4), init=INIT)
        self.keyed.pull(IDS)

    def __call__(self):
        self.rounds += 1
        self.ps["count"].grow(ROWS + 100 * self.rounds)
        rows = len(self.values)
        before, self.still = self.still, self.still.copy(f"copy-{self.rounds}")
        self.still.grow(rows + 100).rename(f"still-{self.rounds}")
        self.ps.drop(before)
        assert np.array_equal(self.still.pull(range(rows)), self.values)
        self.values = self.still.pull()
        before, self.keyed = self.keyed, self.keyed.copy(f"keyed-{self.rounds}")
        self.ps.drop(before)

    def check(self):
        assert len(self.ps.list()) == 4 and all(each.complete for each in self.ps.list())
        assert np.array_equal(self.ps[f"still-{self.rounds}"].pull(), self.values)
        assert all_keys(self.keyed) == IDS.tolist()
        assert not self.ps["count"].pull(range(ROWS, ROWS + 100 * self.rounds)).any()


def test_through_failovers(start_nodes):
    nodes = start_nodes(4, "--shards=2", "--standbys=1")
    with nodes.connect() as worker, nodes.connect() as ps:
        counter, changer = Counter(worker), Changer(ps)
        with Background(counter), Background(changer) as changing:
            for fault, shard in (crash, 0), (crash, 1), (switch_over, 0):
                fault(nodes, shard)
                changing.goes_on()
                nodes.settle()
        changer.check()
        counter.check()
        assert ps.compare().equal


@MAY_BE_HELD_UP
def test_in_the_middle_of_a_move(stack, tmp_path):
    nodes = Scalable(stack, 3, "--shards=2", "--standbys=0", f"--data-dir={tmp_path}")
    counter, changer = Counter(nodes.client()), Changer(nodes.client())
    ps = changer.ps
    for shards in 3, 2:
        ps.save("c")
        with Background(counter), nodes.copying(shards):
            changer()
            ps.restore("c", into={"count": "restored"})
        assert ps["restored"].describe().complete and len(ps.status().shards) == shards
        ps.drop("restored")
        changer()  # while the rows that have left are being packed away
        changer.check()
        counter.check()
