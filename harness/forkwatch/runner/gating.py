"""A maintainer's own checkout against the package's last release."""

import sys
from collections.abc import Sequence
from pathlib import Path

import msgspec

from forkwatch.environments.cache import Cache
from forkwatch.environments.local import local_wheel
from forkwatch.environments.resolving import today
from forkwatch.model.errors import BadInput
from forkwatch.model.planning import Block
from forkwatch.model.summary import Summary
from forkwatch.plan.values import LATEST
from forkwatch.runner.measuring import measure_blocks
from forkwatch.runner.session import Options


def gate(blocks: Sequence[Block], source: str, against: str, options: Options, *, from_matrix: bool) -> Summary:
    cache = Cache()
    try:
        wheel = local_wheel(cache, Path(source), sys.executable)
        # Old releases and their locks are history; the blocks that follow the package are the ones to ask.
        chosen = [block for block in blocks if not from_matrix or LATEST in block.vary.get(wheel.name, ())]
        if not chosen:
            raise BadInput(f"no block of the matrix varies {wheel.name} up to latest. Name a scenario to run instead.")
        gated = [
            # One day for both arms, so that they differ in this package alone.
            msgspec.structs.replace(
                b,
                vary={**b.vary, wheel.name: (against, source)},
                as_of=b.as_of or today(),
                compare=(wheel.name,),
                trials=None if from_matrix else b.trials,
            )
            for b in chosen
        ]
        return measure_blocks("gate", gated, options)
    finally:
        cache.release()
