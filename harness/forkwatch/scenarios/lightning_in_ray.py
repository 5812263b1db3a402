# /// script
# dependencies = ["torch", "pytorch-lightning", "ray", "setuptools"]
#
# [tool.forkwatch]
# metrics = ["hang_rate", "failure_rate", "fact:*"]
# margin = 0.3
# max-trials = 30
# timeout = 120
# private-home = true
# uses-gpu = true
# env = { OPENBLAS_NUM_THREADS = "1" }  # its threads spin at import, in each of Ray's processes
#
# [tool.forkwatch.params]
# host = ["actor", "tune", "process"]
#
# [tool.forkwatch.when."host=tune"]
# dependencies = ["ray[tune]"]
# ///
"""Lightning's Trainer() in a Ray actor, in a Ray Tune trial, or in a plain process."""

from __future__ import annotations

import importlib
import importlib.util
import sys

from forkwatch_probe import fact, fork_poisoned, param, step


def make_trainer(config: object = None) -> None:
    with step("import"):
        name = "lightning.pytorch" if importlib.util.find_spec("lightning") else "pytorch_lightning"
        lightning = importlib.import_module(name)
    with step("trainer", deadline=5):
        lightning.Trainer()
    fact("poisons_fork", fork_poisoned())


class Host:
    def work(self) -> None:
        make_trainer()


if __name__ == "__main__":
    if param("host", "actor") == "process":
        make_trainer()
        sys.exit()

    import ray

    cpus = int(param("host", "actor") == "tune")  # with none to offer, Ray starts no spare worker
    ray.init(num_cpus=cpus, include_dashboard=False, object_store_memory=100 * 2**20, _node_ip_address="127.0.0.1")
    if param("host", "actor") == "tune":
        from ray import tune

        tune.run(make_trainer, verbose=0)
    else:
        actor = ray.remote(num_cpus=0)(Host).remote()
        ray.get(actor.work.remote())
