import json

import pytest
from driver import PROGRAMS

from bench.ranks import generated_node
from forkwatch.model.evidence import Recorded
from forkwatch.report.explanations.reports import explain_hang

FAULTS = {
    "skipped": ("ranks_in_different_collectives", "their stacks part in skipped"),
    "uneven": ("ranks_in_different_collectives", "model.join()"),
    "other_group": ("ranks_in_different_groups", "rank 0 uses the default group"),
    "own_groups": ("groups_made_differently", "rank 1 asked for [1, 2]"),
    "other_root": ("ranks_disagree_on_the_root", "rank 0 gave rank 1"),
    "two_threads": ("collectives_from_two_threads", "thread logger also waits"),
    "all_receive": ("ranks_wait_for_each_other", "ranks 0-2   recv"),
    "loader": ("rank_is_elsewhere", "read_shard"),
    "gone": ("rank_is_gone", "rank 2 joined the group"),
    "healthy": (None, "rank 0 sleeps in"),
}


@pytest.mark.e2e
def test_faults_under_torchrun_get_their_own_causes_and_signatures(real):
    block = 'python = "3.9"\nwith = "torch==1.12.1"\ntrials = 1\ntimeout = 20\n'
    commands = {name: ["torchrun", "--nproc_per_node=3", str(PROGRAMS / "ranks.py"), name] for name in FAULTS}
    tables = [f"[default.{name}]\ncommand = {json.dumps(command)}\n{block}" for name, command in commands.items()]
    real.script("".join(tables), "forkwatch.toml")
    cells = real.json("matrix", seconds=3000)["cells"]
    assert not [cell for cell in cells if not cell["hangs"]]
    hangs = {cell["block"]: cell["hangs"][0] for cell in cells}
    reports = real.reports()
    rules = {report["signature"]: report.get("diagnosis", {}).get("rule") for report in reports}
    for name, (rule, words) in FAULTS.items():
        explanation = hangs[name]["explanation"]
        assert (rules[hangs[name]["signature"]], words in explanation) == (rule, True), explanation
    assert len({hang["signature"] for hang in hangs.values()}) == len(FAULTS)


def test_a_signature_does_not_depend_on_which_rank_is_odd():
    assert len({explain_hang(generated_node(0, 1, odd)).signature for odd in (0, 3)}) == 1


def test_ranks_in_one_call_get_a_cause_only_from_the_flight_recorder():
    snapshot = generated_node(0, 1, odd=-1)
    assert explain_hang(snapshot).diagnosis is None
    for process in snapshot.processes[1:]:
        process.recorded = [Recorded("0", 7, "all_reduce", "[[4]]" if process.rank else "[[5]]")]
    assert "all_reduce of [[5]] on rank 0, but all_reduce of [[4]] on ranks 1-7" in explain_hang(snapshot).explanation


def test_ranks_that_are_moving_data_get_no_cause():
    snapshot = generated_node(0, 1, odd=3)
    snapshot.processes[2].threads[5].cpu = 0.6
    assert explain_hang(snapshot).diagnosis is None
