"""A lock that a forked child finds free, although the thread that held it is gone."""

import os
import threading
import weakref


class Lock:
    def __init__(self) -> None:
        self._lock = threading.RLock()
        _ALL.add(self)

    def __enter__(self) -> None:
        self._lock.acquire()

    def __exit__(self, *error: object) -> None:
        self._lock.release()


_ALL: weakref.WeakSet[Lock] = weakref.WeakSet()


def _free_all() -> None:
    for each in _ALL:
        each._lock = threading.RLock()


os.register_at_fork(after_in_child=_free_all)
