"""Starts a two-node Ray cluster, runs forkwatch on it, and takes one node away in mid-run."""

import os
import subprocess
import sys
import time
from pathlib import Path

import psutil
from ray.cluster_utils import Cluster

options = {"num_cpus": 1, "object_store_memory": 100 * 2**20, "node_ip_address": "127.0.0.1"}
cluster = Cluster(initialize_head=True, head_node_args={**options, "include_dashboard": False})
node = cluster.add_node(**options)
command = [sys.executable, "-m", "forkwatch", "run", *sys.argv[1:], f"--cluster={cluster.address}"]
too_big = subprocess.run([*command, "--jobs=64"], capture_output=True, text=True, timeout=120)
Path("too_big").write_text(f"{too_big.returncode} {too_big.stderr}")
run = subprocess.Popen([*command, "--jobs=1", "--json"])
raylet, give_up = psutil.Process(node.all_processes["raylet"][0].process.pid), time.monotonic() + 120
while time.monotonic() < give_up:
    try:
        if any("script.py" in " ".join(process.cmdline()) for process in raylet.children(recursive=True)):
            break
    except psutil.Error:
        pass
    time.sleep(0.1)
time.sleep(1)
cluster.remove_node(node, allow_graceful=False)
os._exit(run.wait(400))
