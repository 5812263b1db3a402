"""Reads who owns the lock that a thread sleeps on, from the process's memory and without pausing it."""

import contextlib
import os
import struct
from collections.abc import Mapping
from typing import NamedTuple

from forkwatch.reading import procfs

_FUTEX_COMMAND, _WAIT, _WAIT_BITSET = 0x7F, 0, 9
_CONTENDED = 2  # the value of a C library lock that has waiters
_ONCE_RUNNING, _GUARD_AWAITED = 1, 0x10100  # likewise for pthread_once, and for the guard of a C++ static
_STACK_SCANNED = 4096  # bytes above the stack pointer, which cover the C frames of one acquire()
_WHOLE_STACK = 1 << 18
_BEFORE_OBJECT, _ATTRIBUTE_BLOCKS, _MOST_POINTERS = 32, (288, 512, 1024), 200
# Offsets in CPython's objects on a 64-bit machine. A lock object has its lock right after the header.
_TYPE, _TYPE_NAME, _LOCK, _OWNER = 8, 24, 16, 24


class Futex(NamedTuple):
    address: int
    is_mutex: bool
    is_once: bool
    stack_pointer: int


class Lock(NamedTuple):
    """`owner` is a pthread handle or a thread id inside the PID namespace, or 0 if the lock does not record one."""

    address: int
    owner: int


def read_memory(pid: int, address: int, size: int) -> bytes:
    with contextlib.suppress(OSError, OverflowError), open(f"/proc/{pid}/mem", "rb", buffering=0) as memory:
        return os.pread(memory.fileno(), size, address)
    return b""


def _words(pid: int, address: int, size: int) -> list[int]:
    data = read_memory(pid, address, size)
    return memoryview(data[: len(data) // 8 * 8]).cast("Q").tolist()


def _word(pid: int, address: int) -> int:
    return next(iter(_words(pid, address, 8)), 0)


def _registers(pid: int, tid: int) -> list[int]:
    """Returns a blocked thread's six system call arguments, its stack pointer and its program counter."""
    fields = procfs.read(f"/proc/{pid}/task/{tid}/syscall").split()
    return [int(field, 16) for field in fields[1:]] if len(fields) == 9 else []


def futex_of(pid: int, tid: int) -> Futex | None:
    if not (registers := _registers(pid, tid)):
        return None
    address, operation, expected, *_, pointer, _ = registers
    command = operation & _FUTEX_COMMAND
    is_once = command == _WAIT and (expected & 3 == _ONCE_RUNNING or expected == _GUARD_AWAITED)
    return Futex(address, command in (_WAIT, _WAIT_BITSET) and expected == _CONTENDED, is_once, pointer)


def python_lock(pid: int, futex: Futex) -> Lock | None:
    """Returns the Lock or RLock that a thread is acquiring, which is among the pointers on top of its C stack.

    A lock either points at the semaphore that is slept on, or holds a mutex whose waiter sleeps on its own stack.
    """
    is_parked = 0 <= futex.address - futex.stack_pointer < _STACK_SCANNED
    for word in dict.fromkeys(_words(pid, futex.stack_pointer, _STACK_SCANNED)):
        address = word - _LOCK if is_parked else word
        if word % 8 or word < 1 << 16 or not (is_parked or _word(pid, address + _LOCK) == futex.address):
            continue
        name = read_memory(pid, _word(pid, type_of(pid, address) + _TYPE_NAME), 14).partition(b"\0")[0]
        if name in (b"_thread.lock", b"_thread.RLock"):
            return Lock(address, _word(pid, address + _OWNER) if name.endswith(b"RLock") else 0)
    return None


def native_lock(pid: int, futex: Futex, handles: Mapping[int, int]) -> Lock | None:
    """Returns the C library's lock at a futex. A mutex records its owner's id, and a stream's lock its handle."""
    data = read_memory(pid, futex.address, 16)
    if not futex.is_mutex or len(data) < 16:
        return None
    state, _, tid, users = struct.unpack("IIiI", data)
    if (handle := struct.unpack_from("Q", data, 8)[0]) in handles:
        return Lock(futex.address, handle)
    return Lock(futex.address, tid) if state == _CONTENDED and 0 < tid <= 1 << 22 and 0 < users < 1 << 12 else None


def type_of(pid: int, address: int) -> int:
    return _word(pid, address + _TYPE)


def refers_to(pid: int, owner: int, address: int) -> bool:
    """Returns whether an object's attributes include another object.

    They lie in the object, beside it, or behind one or two pointers, depending on the Python.
    """
    blocks = [owner - _BEFORE_OBJECT]
    for size in _ATTRIBUTE_BLOCKS:
        words = dict.fromkeys(word for block in blocks for word in _words(pid, block, size))
        if address in words:
            return True
        blocks = [word for word in words if word > 1 << 16 and not word % 8][:_MOST_POINTERS]
    return False


def has_on_stack(pid: int, tid: int, address: int) -> bool:
    """Returns whether a blocked thread's C frames refer to an address, as those of a one-time initialiser do."""
    registers = _registers(pid, tid)
    return bool(registers) and registers[0] != address and address in _words(pid, registers[6], _WHOLE_STACK)
