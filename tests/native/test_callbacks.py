import ctypes
import gc
import signal
import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest

from kvtune.native.callbacks import Callback, raise_pending
from kvtune.native.jit import kernel
from kvtune.native.pointers import call


@kernel
def run_times(callback, times):
    for _ in range(times):
        callback.run()


@kernel
def run_after(c_function, callback):
    call(c_function, 0, 0)
    callback.run()


def failing(calls):
    def fail():
        calls.append(1)
        raise MemoryError

    return Callback.of(fail)


def test_a_callback_keeps_its_function_for_as_long_as_it_lives():
    calls = []

    def note():
        calls.append(1)

    callback, function = Callback.of(note), weakref.ref(note)
    del note
    gc.collect()
    run_times(callback, 3)
    assert len(calls) == 3
    del callback
    gc.collect()
    assert function() is None
    raise_pending()


def test_an_exception_stops_the_callback_and_is_raised_once():
    calls = []
    run_times(failing(calls), 3)
    with pytest.raises(MemoryError):
        raise_pending()
    raise_pending()
    assert len(calls) == 1


def test_an_exception_waits_in_the_thread_that_ran_the_kernel():
    with ThreadPoolExecutor(1) as thread:
        thread.submit(run_times, failing([]), 1).result()
        raise_pending()
        assert isinstance(thread.submit(raise_pending).exception(), MemoryError)


def test_ctrl_c_during_the_kernel_is_not_lost_in_the_callback(request):
    before = signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job has none
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, before))
    press_ctrl_c = ctypes.cast(ctypes.pythonapi.PyErr_SetInterrupt, ctypes.c_void_p).value
    run_after(press_ctrl_c, Callback.of(lambda: None))
    with pytest.raises(KeyboardInterrupt):
        raise_pending()
