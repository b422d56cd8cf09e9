"""Runs a stage of a pipeline ahead of its consumer, in a thread."""

import queue
import threading
from collections.abc import Generator, Iterable
from typing import Any, TypeVar

Item = TypeVar("Item")


def prefetch(items: Iterable[Item], depth: int = 2) -> Generator[Item, None, None]:
    """Produce `items` in a thread, at most `depth` ahead of the consumer. Order is kept, and errors are passed on."""
    ready: queue.Queue[tuple[bool, Any]] = queue.Queue(depth)  # (True, item), then (False, error or None)
    stopping = threading.Event()

    def produce() -> None:
        failure = None
        try:
            iterator = iter(items)
            for item in iterator:
                ready.put((True, item))
                if stopping.is_set():
                    if isinstance(iterator, Generator):
                        iterator.close()
                    return
        except BaseException as error:
            failure = error
        ready.put((False, failure))

    thread = threading.Thread(target=produce, daemon=True)
    thread.start()
    try:
        while (message := ready.get())[0]:
            yield message[1]
        if message[1] is not None:
            raise message[1]
    finally:
        stopping.set()
        # An empty queue has room for the producer's last item and its final message.
        while not ready.empty():
            ready.get_nowait()
        thread.join()
