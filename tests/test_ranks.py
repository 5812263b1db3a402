"""Distributed jobs: real gloo ranks under torchrun, and the merging of several nodes' reports."""

import json
import os
import pickle
import random
import signal
import time

import msgspec
import pytest
from driver import PROGRAMS, wait_until

from bench.ranks import generated_node, write_nodes
from forkwatch.model.evidence import Recorded
from forkwatch.reading.flight import parse_dump, recorded_collectives
from forkwatch.report.explanations.phrasing import spans
from forkwatch.report.explanations.reports import explain_hang

FAULTS = {
    "skipped": ("ranks_in_different_collectives", "their stacks part in skipped"),
    "uneven": ("ranks_in_different_collectives", "model.join()"),
    "other_group": ("ranks_in_different_groups", "rank 0 uses the default group"),
    "own_groups": ("groups_made_differently", "rank 1 asked for [1, 2]"),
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
    reports = [json.loads(path.read_text()) for path in real.folder.glob("results/*/*/evidence/*.json")]
    rules = {report["signature"]: report.get("diagnosis", {}).get("rule") for report in reports}
    for name, (rule, words) in FAULTS.items():
        explanation = hangs[name]["explanation"]
        assert (rules[hangs[name]["signature"]], words in explanation) == (rule, True), explanation
    assert len({hang["signature"] for hang in hangs.values()}) == len(FAULTS)


def test_nodes_are_merged_by_rank_into_one_screen(forkwatch):
    files = write_nodes(forkwatch.folder, 128, odd=517)
    random.Random(1).shuffle(files)
    lines = forkwatch("explain", *files, status=0).stdout.splitlines()
    assert lines[0].startswith("1024 ranks wait in different collectives")
    assert lines[2:5] == [
        "ranks 0-516, 518-1023   all_reduce   train.py:41 log_metrics ← train.py:77 main",
        "rank 517                barrier      train.py:80 main",
        "Seen: their stacks part in main, at lines 77 and 80.",
    ]
    assert len(lines) < 10


def test_with_a_node_missing_there_is_no_cause_and_it_is_named(forkwatch):
    first, second, _ = write_nodes(forkwatch.folder, 3, odd=9)
    (forkwatch.folder / "saved.json").write_text((forkwatch.folder / second).read_text(), "utf-16")
    report = forkwatch.json("explain", first, "saved.json", status=0)
    assert report["diagnosis"] is None
    assert "Missing: ranks 16-23" in report["explanation"]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("Ranks wait in different collectives", "--json"),
        ('{"format": 1}', "--json"),
        ('{"snapshot": {}}', "no tree of processes"),
        ('{"snapshot": {"processes": [{"pid": 2, "parent": 2, "name": "a"}]}}', "no tree of processes"),
        ('{"format": 99, "snapshot": {}}', "newer forkwatch"),
        (msgspec.json.encode({"snapshot": generated_node(0, 2, 0)}).decode(), "rank 0 is in both"),
    ],
    ids=range(6),
)
def test_files_that_cannot_be_merged_are_refused(forkwatch, text, words):
    first, _ = write_nodes(forkwatch.folder, 2, odd=0)
    assert words in forkwatch("explain", first, forkwatch.script(text, "other.json"), status=2).stderr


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


def test_a_dump_is_read_only_if_it_is_this_jobs_and_plain_data(tmp_path):
    entry = {"process_group": ("0", "default_pg"), "collective_seq_id": 3, "profiling_name": "gloo:barrier"}
    (tmp_path / "trace_2").write_bytes(data := pickle.dumps({"entries": [entry]}))
    variables = {"TORCH_FR_DUMP_TEMP_FILE": str(tmp_path / "trace_")}
    assert recorded_collectives(os.getpid(), 2, variables, time.time() - 60) == [Recorded("0", 3, "barrier", "")]
    assert recorded_collectives(os.getpid(), 2, variables, time.time() + 60) == []
    assert parse_dump(pickle.dumps({"entries": [entry], "code": print})) == []
    assert not any(parse_dump(data[:end]) for end in range(len(data)))


def test_spans():
    assert spans([5, 0, 1, 2, 3, 6, 9]) == "0-3, 5, 6, 9"


@pytest.mark.parametrize(("step", "rank"), [(None, None), ("0", 0)])
def test_slurms_batch_script_is_no_rank(forkwatch, step, rank):
    env = {"SLURM_PROCID": "0", "SLURM_NTASKS": "4", "SLURM_JOB_ID": "7", "SLURM_STEP_ID": step}
    job = ("python", forkwatch.script("import time; time.sleep(600)"))
    process = forkwatch.start("watch", "--timeout=1", "--keep-going", "--json=a.json", *job, env=env)
    wait_until(lambda: (path := forkwatch.folder / "a.json").exists() and path.read_text().endswith("}\n"))
    process.send_signal(signal.SIGINT)
    assert json.loads((forkwatch.folder / "a.json").read_text())["snapshot"]["processes"][0].get("rank") == rank
