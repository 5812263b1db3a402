"""Names the hardware, not the host, so that throw-away CI runners form one series."""

import contextlib
import functools
import os
import platform
import re
import shutil
import subprocess
from pathlib import Path

import psutil

from forkwatch.model.errors import BadInput
from forkwatch.model.records import Machine


def _ask_nvidia_smi(*arguments: str) -> list[str]:
    """Returns its lines. nvidia-smi asks the driver without starting CUDA."""
    with contextlib.suppress(OSError, subprocess.SubprocessError):
        if program := shutil.which("nvidia-smi"):
            done = subprocess.run([program, *arguments], capture_output=True, text=True, timeout=20, check=True)
            return [line.strip() for line in done.stdout.splitlines() if line.strip()]
    return []


def _position_of(device: str, count: int) -> int | None:
    """Returns which GPU an entry of CUDA_VISIBLE_DEVICES means: a number, the start of a UUID, or a MIG name."""
    if device.isdecimal():
        return int(device) if int(device) < count else None
    if not device.startswith(("GPU-", "MIG-")):
        return None
    wanted = device.removeprefix("MIG-").partition("/")[0] if device.startswith("MIG-GPU-") else device
    position = -1
    for line in _ask_nvidia_smi("-L"):  # each GPU's MIG devices follow it
        position += line.startswith("GPU ")
        if f"UUID: {wanted}" in line and 0 <= position < count:
            return position
    return None


@functools.cache
def visible_gpus() -> tuple[str, ...]:
    """Returns the names of the GPUs that trials can see."""
    names = _ask_nvidia_smi("--query-gpu=name", "--format=csv,noheader")
    if (chosen := os.environ.get("CUDA_VISIBLE_DEVICES")) is None:
        return tuple(names)
    visible = []
    for device in (device.strip() for device in chosen.split(",")):
        if (position := _position_of(device, len(names))) is None:
            break  # CUDA ignores an invalid entry, such as -1, and all that follow it
        if device.startswith("MIG-"):
            return (f"{names[position]} MIG",)  # a process can use only one
        visible.append(names[position])
    return tuple(visible)


def _cpu() -> str:
    with contextlib.suppress(OSError):
        if match := re.search(r"^model name\s*: (.+)", Path("/proc/cpuinfo").read_text(), re.MULTILINE):
            return match[1]
    return platform.machine()


def _chosen_name() -> str:
    name = os.environ.get("FORKWATCH_MACHINE", "").strip()
    if name and not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9._-]{0,79}", name):
        raise BadInput(
            f"FORKWATCH_MACHINE is {name[:80]!r}, and it names a folder. "
            "Use up to 80 letters, digits, dots and dashes, such as ci-runner."
        )
    return name


def this_machine() -> Machine:
    cpu, cores, gpus = _cpu(), os.cpu_count() or 1, visible_gpus()
    memory = round(psutil.virtual_memory().total / 2**30)
    model = re.sub(r"\(r\)|\(tm\)|\bcpu\b|\bprocessor\b|\d+-core|@.*", "", cpu.lower())
    hardware = f"{model[:40]} {cores}c {memory}g"
    if os.environ.get("RUNNER_ENVIRONMENT") == "github-hosted":
        hardware = f"github {platform.machine()} {cores}c"  # its CPU model changes from one run to the next
    words = f"{hardware} {f'{len(gpus)}x {gpus[0][:30]}' if gpus else ''}"
    name = _chosen_name() or "-".join(re.findall(r"[a-z0-9]+", words.lower()))
    return Machine(name=name, cpu=cpu, cores=cores, memory_gb=memory, arch=platform.machine(), gpus=gpus)
