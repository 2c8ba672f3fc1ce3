"""What a managed cluster's metrics say, as it loses its nodes and then etcd."""

from managed import Etcd, Managed
from scraping import scrape, scrape_until
from stock import connect, create, pack, push, rows
from waiting import eventually

OF_THE_SHARD = "paramd_serving", "paramd_variables", "paramd_variable_step", "paramd_shard_term"


def role_in(now):
    (role,) = (
        labels["role"]
        for name, labels, value in now.samples
        if name == "paramd_node_role" and value
    )
    return role


def test_the_metrics_follow_a_failover():
    with Etcd() as etcd, Managed(etcd, 2, "--metrics=127.0.0.1:0") as cluster:
        old, _ = scrape_until(cluster, "paramd_standbys")
        channel = connect(old)
        create(channel, "w")
        for _ in range(3):
            push(channel, rows([1]), pack(1, 2))
        before = scrape(old)
        heir, _ = scrape_until(cluster, "paramd_node_role", role="standby")
        assert role_in(before) == "primary"
        assert before.one("paramd_standbys_wanted") == 1
        assert before.one("paramd_without_standby_seconds") == 0
        assert before.one("paramd_standby_lag_seconds", standby=heir.address) >= 0

        # The standby has the shard's memory, but no sum of the shard's metrics may count it.
        eventually(lambda: scrape(heir).one("paramd_memory_bytes") > 0)
        now = scrape(heir)
        assert [name for name in OF_THE_SHARD if now.all(name)] == []
        assert now.one("paramd_build_info", shard="0", shards="1") == 1
        assert now.one("paramd_failovers_total") == 0

        old.kill()
        scrape_until(cluster, "paramd_serving")
        eventually(lambda: any(scrape(heir).all("paramd_without_standby_seconds")))
        now = scrape(heir)
        assert (role_in(now), now.one("paramd_failovers_total")) == ("primary", 1)
        assert now.one("paramd_shard_term") > before.one("paramd_shard_term")
        assert (now.one("paramd_standbys"), now.all("paramd_standby_lag_bytes")) == (0, [])
        assert now.one("paramd_problem", check="no_standby") == 1
        assert now.one("paramd_variable_step", variable="w") == 3
        assert now.one("paramd_state_lost") == 0

        old.start()
        _, now = scrape_until(cluster, "paramd_standbys")
        assert now.one("paramd_without_standby_seconds") == 0
        assert now.all("paramd_problem").count(1) == 0


def test_a_spare_tells_of_a_lost_shard_and_of_etcd():
    with Etcd() as etcd, Managed(etcd, 2, "--metrics=127.0.0.1:0", "--standbys=0") as cluster:
        primary, now = scrape_until(cluster, "paramd_shard_term")
        create(connect(primary), "w")
        assert now.one("paramd_without_standby_seconds") == 0
        primary.kill()
        spare, now = scrape_until(cluster, "paramd_shards_down")
        assert role_in(now) == "spare"
        assert [name for name in OF_THE_SHARD if now.all(name)] == []
        assert now.all("paramd_build_info", shard="0") == []
        etcd.kill()
        assert scrape_until(cluster, "paramd_problem", check="etcd_down")[0] is spare
