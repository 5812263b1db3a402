"""Whether this machine has the hardware that a cell needs."""

from forkwatch.model.planning import Job
from forkwatch.store.machine import visible_gpus


def unmet_need(job: Job, *, allow_mps: bool) -> str | None:
    gpus = len(visible_gpus())
    if "mps" in job.needs and not allow_mps:
        return "it can wedge a GPU, so it runs only with --allow-mps"
    if "two-gpus" in job.needs and gpus < 2:
        return f"it needs two GPUs, and this machine has {gpus or 'none'}"
    if job.needs and not gpus:
        return "it needs a GPU, and this machine has none"
    return None
