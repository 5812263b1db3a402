"""Names what each blocked thread wants, and marks the thread that holds it: a lock, an import, the GIL or its own end.

Memory gives the owner of an RLock or a mutex. A plain lock records none, so its holder is found in the source.
"""

import re
from collections.abc import Collection, Iterator
from typing import NamedTuple

from msgspec.structs import replace

from forkwatch.model.evidence import Process, Thread
from forkwatch.reading import memory, source, threads
from forkwatch.reading.stacks import Stack
from forkwatch.snapshot import syntax
from forkwatch.snapshot.frames import standard_file
from forkwatch.snapshot.roles import own_frames
from forkwatch.snapshot.tree import GIL, INHERITED, ORPHANED

_IMPORT = "importlib/_bootstrap.py"
_ENTERING = ("threading.py", "multiprocessing/synchronize.py")  # their wrappers lie between a `with` and its lock


class Dumped(NamedTuple):
    process: Process
    thread: Thread
    stack: Stack


def add_ownership(dumped: list[Dumped]) -> None:
    by_process: dict[int, list[Dumped]] = {}
    for each in dumped:
        by_process.setdefault(each.process.pid, []).append(each)
        _add_from_variables(each)
    handles = {pid: {each.stack.handle: each.thread.tid for each in own} for pid, own in by_process.items()}
    attributes: dict[str, list[Dumped]] = {}  # the waiters, by the last part of their lock's name
    for each in (each for each in dumped if each.thread.syscall == "futex" and not each.thread.wants):
        pid = each.process.pid
        if not _add_from_memory(each, by_process[pid], handles[pid]) and (name := _add_wanted_variable(each)):
            attributes.setdefault(name, []).append(each)
    wanted = {name for each in dumped for name in each.thread.wants}
    claims = [(each, *claim) for each in dumped if attributes for claim in _held_variables(each, attributes)]
    for each, _, name in claims:
        each.thread.holds += (name,) if name.removeprefix(INHERITED) in wanted else ()
    held = {name for each in dumped for name in each.thread.holds}
    unowned = {name: [each for each in own if held.isdisjoint(each.thread.wants)] for name, own in attributes.items()}
    for each, variable, name in claims:
        waiters = unowned.get(_last_part(variable), [])
        each.thread.holds += _same_lock(each.process, name, [waiter for waiter in waiters if waiter is not each])


def _add_from_variables(dumped: Dumped) -> None:
    _, thread, stack = dumped
    holds, importing = [GIL] if stack.has_gil else [], ""
    for number, (frame, variables) in enumerate(zip(stack.frames, stack.variables, strict=True)):
        named = {variable.name: variable for variable in variables}
        if frame.file == "threading.py" and "self" in named:
            if frame.function == "_bootstrap_inner":
                holds.append(f"thread:{named['self'].address:x}")
            elif frame.function == "join" and number < 2:
                thread.wants = (f"thread:{named['self'].address:x}",)
        elif frame.file == _IMPORT and "name" in named:
            module = "import:" + named["name"].text.strip('"')
            importing = importing or module
            if frame.function == "_find_and_load_unlocked":
                holds.append(module)
    if importing and (stack.frames[0].file, stack.frames[0].function) == (_IMPORT, "acquire"):
        thread.wants = (importing,)
    thread.holds = thread.owns = tuple(holds)


def _add_from_memory(waiter: Dumped, siblings: list[Dumped], handles: dict[int, int]) -> bool:
    """Adds the lock that a thread sleeps on. Returns whether the lock itself says who owns it."""
    process, thread, _ = waiter
    if "futex:private" not in thread.waits_on or not (futex := memory.futex_of(process.pid, thread.tid)):
        return False
    mutex = memory.native_lock(process.pid, futex, handles)
    lock = mutex or memory.python_lock(process.pid, futex)
    if lock is None:
        if futex.is_once and "timed" not in thread.waits_on:
            users = [each for each in siblings if memory.has_on_stack(process.pid, each.thread.tid, futex.address)]
            if len(users) == 1:
                thread.wants = (f"once:{futex.address:x}",)
                users[0].thread.holds += thread.wants
        return False
    thread.wants = (f"{'mutex' if mutex else 'object'}:{lock.address:x}",)
    if not lock.owner:
        return False
    owners = (each for each in process.threads if threads.inner_id(process.pid, each.tid) == lock.owner)
    if tid := handles.get(lock.owner):
        owners = (each for each in process.threads if each.tid == tid)
    if owner := next(owners, None):
        owner.holds += thread.wants
        owner.owns += thread.wants
    else:
        thread.wants += (ORPHANED,)
    return True


def _identity(stack: Stack, number: int, variable: str) -> str:
    """Returns a name that two frames share if a variable means the same object in both, or "" if that is unknown."""
    root, dot, attributes = variable.partition(".")
    frame = stack.frames[number]
    if local := next((each for each in stack.variables[number] if each.name == root), None):
        return f"object:{local.address:x}{dot}{attributes}"
    if root in ("self", "cls") or root in syntax.parameters(source.text_of(stack.paths[number]), frame.line):
        return ""
    return f"global:{frame.file}:{variable}"


def _add_wanted_variable(waiter: Dumped) -> str:
    """Adds the lock that a thread's line is taking. Returns the last part of that variable's name."""
    _, thread, stack = waiter
    for number, frame in enumerate(stack.frames[:3]):
        if standard_file(frame) in _ENTERING and frame.function == "__enter__":
            continue
        if frame.file == "threading.py":
            break  # a condition's or a thread's private lock, which is a signal and has no holder
        if number or any(name.startswith("object:") for name in thread.wants):  # it surely is taking a lock
            frame = stack.frames[number] = replace(
                frame, line=syntax.line_of_acquisition(source.text_of(stack.paths[number]), frame.line)
            )
        variable = syntax.lock_wanted(source.text_of(stack.paths[number]), frame.line)
        if variable and (name := _identity(stack, number, variable)):
            thread.wants = tuple(dict.fromkeys((*thread.wants, name)))
            return _last_part(variable)
        break
    return ""


def _held_variables(dumped: Dumped, attributes: Collection[str]) -> Iterator[tuple[str, str]]:
    """Yields each variable that a thread has entered or acquired, and the name of its object."""
    process, thread, stack = dumped
    own = len(own_frames(process, thread))
    for number, frame in enumerate(stack.frames):
        if frame.origin == "script" or any(name in source.text_of(stack.paths[number]) for name in attributes):
            # A forked child is still inside its parent's `with` blocks, and will never leave them.
            prefix = "" if number < own else INHERITED
            # Taking a lock and at once asking for it again is a way to wait for another thread's release().
            is_signal = number == 0 and any(each.frames and each is not thread for each in process.threads)
            for variable in syntax.locks_held(source.text_of(stack.paths[number]), frame.line, is_signal=is_signal):
                yield variable, prefix + _identity(stack, number, variable)


def _last_part(variable: str) -> str:
    return variable.rpartition(".")[2].lstrip("_")


def _same_lock(process: Process, identity: str, waiters: list[Dumped]) -> tuple[str, ...]:
    """Returns the wanted locks that an attribute stands for, as when two classes are given one lock.

    Instances of one class lie side by side in memory, and usually have a lock each, so those are never matched.
    """
    if not (owner := re.fullmatch(r"object:([0-9a-f]+)\.\w+", identity)):
        return ()
    found, address = [], int(owner[1], 16)
    for waiter in (each for each in waiters if each.process is process):
        wants = " ".join(waiter.thread.wants)
        if named := re.fullmatch(r"(object:([0-9a-f]+)) object:([0-9a-f]+)\.\w+", wants):
            is_alike = memory.type_of(process.pid, address) == memory.type_of(process.pid, int(named[3], 16))
            found += [named[1]] if not is_alike and memory.refers_to(process.pid, address, int(named[2], 16)) else []
    return tuple(found)
