import sys

import pytest
from support.stand_ins import install

CONTROL = """#!/bin/sh
if [ "$1" = -d ]; then command=start; else read command; fi
echo "$CUDA_MPS_PIPE_DIRECTORY $command" >> "$HEARD"
echo "$command: $CUDA_VISIBLE_DEVICES" >> devices
# The real one does not quit while a client lives.
[ "$command" = quit ] && [ -e rank ] && while grep -qs ') S' /proc/$(cat rank)/stat; do sleep 0.1; done
case $command in get_server_list) echo 70;; get_client_list*) echo $CLIENTS;; esac
"""


@pytest.mark.parametrize("clients", ["4242", "17"])
def test_the_mps_daemon_is_private_checked_and_told_before_its_clients_end(forkwatch, clients):
    install(forkwatch, "nvidia-cuda-mps-control", CONTROL)
    code = "from forkwatch.scenarios.mps_rank_leaves import *\nwith private_daemon('.'):\n    require_served(4242)"
    env = {"HEARD": str(forkwatch.folder / "heard"), "CLIENTS": clients, "CUDA_MPS_PIPE_DIRECTORY": "/someone/elses"}
    done = forkwatch.execute([sys.executable, "-c", code], env=env)
    folders, commands = zip(
        *(line.split(" ", 1) for line in (forkwatch.folder / "heard").read_text().splitlines()), strict=True
    )
    assert len(set(folders)) == 1
    assert (forkwatch.folder / folders[0]).is_dir()
    assert (commands[0], *commands[-2:]) == ("start", f"terminate_client 70 {clients}", "quit")
    assert ("not clients of the private MPS daemon" in done.stderr) == (clients != "4242")


def test_the_mps_daemon_has_its_own_devices_and_quits_beside_a_stalled_rank(forkwatch):
    install(forkwatch, "nvidia-cuda-mps-control", CONTROL)
    code = """
        from forkwatch.scenarios.mps_rank_leaves import *
        with private_daemon("."):
            (rank := multiprocessing.Process(target=time.sleep, args=(600,), daemon=True)).start()
            open("rank", "w").write(str(rank.pid))
            print(os.environ.get("CUDA_VISIBLE_DEVICES"))
    """
    done = forkwatch.execute(
        [sys.executable, forkwatch.script(code)], env={"HEARD": "heard", "CUDA_VISIBLE_DEVICES": "2,3"}
    )
    assert (done.returncode, done.stdout) == (0, "None\n")
    assert (forkwatch.folder / "devices").read_text().startswith("start: 2,3\n")
