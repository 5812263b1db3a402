"""Finds a small change in a time by halving a row of candidates, with a paired comparison at each step.

The search over boundaries times each candidate alone, so it sees only changes that stand out from the machine's noise.
"""

from collections.abc import Callable

from forkwatch.model.summary import Comparison
from forkwatch.search.boundaries import Boundary, Candidate


def halve(
    candidates: list[Candidate], compare: Callable[[Candidate, Candidate], Comparison | None], confidence: float
) -> Boundary | str | None:
    """Returns where the time changes, why that is undecided, or None if the ends are the same.

    `compare` returns None where a candidate cannot be measured.
    """
    row, labels = list(candidates), [candidate.label for candidate in candidates]
    ends = compare(row[0], row[-1])
    if not (ends and ends.ratio) or ends.verdict == "undecided":
        return f"{labels[0]} → {labels[-1]} is not decided: {ends.reason if ends else 'no trial gave that time'}"
    if ends.verdict == "same":
        return None
    is_slower = ends.ratio.value > 1

    def holds_it(each: Comparison | None) -> bool:
        return bool(each and each.ratio and each.verdict == "changed" and (each.ratio.value > 1) == is_slower)

    while len(row) > 2:
        middle = len(row) // 2
        if (first_half := compare(row[0], row[middle])) is None:
            del row[middle]
        elif holds_it(first_half):
            row = row[: middle + 1]
        elif holds_it(compare(row[middle], row[-1])):
            row = row[middle:]
        else:
            break
    between = labels[labels.index(row[0].label) + 1 : labels.index(row[-1].label)]
    return Boundary(row[0], row[-1], confidence, between, is_spread=len(row) > 2)
