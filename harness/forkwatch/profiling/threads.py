"""One thread's samples as spells of one activity, and the moments at which it may have ended another's wait."""

import bisect
from functools import cached_property
from typing import NamedTuple

from forkwatch.profiling.activities import Activity, activity_of
from forkwatch.profiling.recording import Sample, Sampled


class Spell(NamedTuple):
    began: float
    ended: float
    activity: Activity


class Moment(NamedTuple):
    at: float
    since: float  # when what led up to it began
    has_sent: bool = False


def activity_in(thread: Sampled, sample: Sample) -> Activity:
    return activity_of(sample.stack, sample.state, is_rank=thread.program.rank is not None)


def _is_one_wait(first: Activity, second: Activity) -> bool:
    return bool(first.wait) and (first.wait, first.where, first.is_retry) == (
        second.wait,
        second.where,
        second.is_retry,
    )


class Timeline:
    def __init__(self, thread: Sampled, interval: float) -> None:
        self.thread, self.spells = thread, list[Spell]()
        for sample in thread.samples:
            activity, began = activity_in(thread, sample), sample.began
            # A loop that polls is sometimes caught awake.
            is_brief = len(self.spells) > 1 and self.spells[-1].ended - self.spells[-1].began < 2.5 * interval
            if is_brief and activity.is_idle and _is_one_wait(self.spells[-2].activity, activity):
                self.spells.pop()
            if self.spells and (
                self.spells[-1].activity == activity or _is_one_wait(self.spells[-1].activity, activity)
            ):
                began, _, activity = self.spells.pop()
            self.spells.append(Spell(began, sample.ended, activity))

    def before(self, moment: float) -> Spell:
        """Returns the spell that leads up to a moment, or the last one."""
        return self.spells[min(bisect.bisect_left(self.spells, moment, key=lambda s: s.ended), len(self.spells) - 1)]

    def between(self, began: float, ended: float) -> list[Spell]:
        first = bisect.bisect_right(self.spells, began, key=lambda spell: spell.ended)
        return self.spells[first : bisect.bisect_left(self.spells, ended, key=lambda spell: spell.began)]

    @cached_property
    def _moments(self) -> list[Moment]:
        """It finished an activity, went idle, sent or printed something, or ended."""
        found, busy_since = [Moment(self.thread.ended, self.thread.began)] * self.thread.has_finished, {}
        since = self.thread.began
        for spell, following in zip(self.spells, [*self.spells[1:], None], strict=True):
            if spell.activity.is_idle:
                since = spell.ended
            else:
                busy_since[spell.began] = since
                if following:
                    found.append(Moment(spell.ended, since if following.activity.is_idle else spell.began))
        for times in (self.thread.sent, self.thread.wrote):
            for earlier, at in zip([self.thread.began, *times], times, strict=False):
                found.append(
                    Moment(at, min(earlier, busy_since.get(self.before(at).began, at)), times is self.thread.sent)
                )
        return sorted(found)

    def moments(self, began: float, ended: float) -> list[Moment]:
        first, last = (bisect.bisect_right(self._moments, time, key=lambda m: m.at) for time in (began, ended))
        return self._moments[first:last]

    @cached_property
    def has_collectives(self) -> bool:
        return any(spell.activity.wait == "collective" for spell in self.spells)

    @cached_property
    def has_users_code(self) -> bool:
        return any(spell.activity.is_users for spell in self.spells)

    def busy_until(self, moment: float) -> float | None:
        """Returns when it went idle or ended, if it had by a moment."""
        if self.thread.ended > moment and not self.before(moment).activity.is_idle:
            return None
        return max(
            (each.ended for each in self.spells if each.ended <= moment and not each.activity.is_idle), default=None
        )

    def arrival(self, moment: float) -> float | None:
        """Returns when it entered the collective that it is waiting in just before a moment."""
        spell = self.before(moment)
        return spell.began if spell.activity.wait == "collective" and spell.began < moment <= spell.ended else None
