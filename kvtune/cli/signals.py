"""Ctrl-C and SIGTERM. Both raise KeyboardInterrupt, so that the same code cleans up after them."""

import math
import signal
import sys
import threading
import time
from types import FrameType
from typing import Any, Self

_ECHO_S = 0.1  # `timeout` signals a process and then its group, which mustn't stop the clean-up


class StopSignals:
    """`exit_code` is set by the first signal, whatever a library then makes of the exception."""

    def __init__(self, owns_process: bool) -> None:
        self.exit_code: int | None = None
        self._owns_process = owns_process
        self._raised_at_s = -math.inf
        self._earlier_hook = sys.unraisablehook
        self._earlier_handlers: dict[int, Any] = {}

    def __enter__(self) -> Self:
        if threading.current_thread() is threading.main_thread():
            sys.unraisablehook = self._on_dropped
            for number in (signal.SIGINT, signal.SIGTERM):
                if signal.getsignal(number) not in (signal.SIG_IGN, None):
                    self._earlier_handlers[number] = signal.signal(number, self._stop)
        return self

    def __exit__(self, *_: object) -> None:
        """Python's shutdown stays quiet too. A caller gets its own handlers back."""
        for number, handler in self._earlier_handlers.items():
            signal.signal(number, signal.SIG_DFL if self._owns_process else handler)
        if not self._owns_process:
            sys.unraisablehook = self._earlier_hook

    def _stop(self, number: int, _: FrameType | None) -> None:
        self.exit_code = self.exit_code or 128 + number
        if time.monotonic() - self._raised_at_s > _ECHO_S:
            self._raised_at_s = time.monotonic()
            raise KeyboardInterrupt

    def _on_dropped(self, dropped: Any) -> None:
        """Python prints and drops what a destructor or a C callback raises. LLVM runs many."""
        if self.exit_code is None:
            self._earlier_hook(dropped)
        elif dropped.exc_type is KeyboardInterrupt:
            sys.setprofile(self._raise_again)

    def _raise_again(self, frame: FrameType, *_: object) -> None:
        """Runs at the next call or return. Python removes a profiler that raises."""
        if frame.f_code is not self._on_dropped.__code__:
            raise KeyboardInterrupt
