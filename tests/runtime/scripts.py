"""What this folder's tests run in processes of their own, with no torch: scripts.py NAME WORD."""

import ctypes
import gc
import os
import signal
import sys
import threading
import time
from pathlib import Path

import numpy as np

import depute
from depute import _native

FOREVER = 2**62
ENDLESS = {"iterations": FOREVER}


def stopped(work, error=KeyboardInterrupt):
    """Only by the signal can the work end before the alarm ends this process."""
    threading.Timer(0.3, os.kill, (os.getpid(), signal.SIGINT)).start()
    try:
        work()
    except error:
        return True
    return False


def interrupt_loop(path):
    module, endless = depute.load(path, limits=ENDLESS), np.array(FOREVER)
    if stopped(lambda: module.run(endless)) and module.run(np.array(7)) == [7]:
        print("loop")

    # A handler's own error comes through. Here it is the refusal to run inside a run.
    signal.signal(signal.SIGINT, lambda *_: module.run(np.array(1)))
    if stopped(lambda: module.run(endless), depute.InputError) and module.run(np.array(5)) == [5]:
        print("handler")

    signal.signal(signal.SIGINT, signal.default_int_handler)
    threading.Thread(target=module.run, args=[endless], daemon=True).start()
    time.sleep(0.3)
    if stopped(lambda: module.run(endless)):
        print("waiting")


def interrupt_matmul(path):
    module, x = depute.load(path, threads=2), np.ones((1, 100_000, 256), np.float32)
    start = time.process_time()
    if stopped(lambda: module.run(x)) and np.allclose(module.run(x[:, :9])[0], 1):
        # Cutting it short takes a second or two of the processor's time.
        print("stopped" if time.process_time() - start < 5 else "finished")


def interrupt_writes(path):
    module, rows = depute.load(path), np.zeros(1_000_000, np.int64)
    start = time.process_time()
    if stopped(lambda: module.run(rows)) and module.run(rows[:3]) == [3]:
        print("stopped" if time.process_time() - start < 5 else "finished")


def interrupt_generating(path):
    generator = _native.Generator(depute.load(path, limits=ENDLESS)._native)

    def first_token(prompt):
        generator.start({"tokens": prompt}, {"adjust_logits": None})
        return generator.step()[0]

    if stopped(lambda: first_token([1])) and first_token([0]) == 0:
        print("stopped")


def fork(path):
    module = depute.load(path, threads=2)
    x = np.random.default_rng(0).random(module.meta().inputs[0].shape, np.float32)
    (want,) = module.run(x)

    def keep_running():
        while True:
            module.run(x)

    threading.Thread(target=keep_running, daemon=True).start()
    for _ in range(10):
        time.sleep(0.01)
        if (child := os.fork()) == 0:
            signal.alarm(60)
            results = [one.run(x)[0] for one in (module, depute.load(path, threads=2))]
            os._exit(not all(np.array_equal(got, want) for got in results))
        print(os.waitpid(child, 0)[1], flush=True)


def fork_with_backend(parent):
    """Prints what each use gives in the child, then its exit status, then the parent's outcome."""
    x, want = np.load("case.npz").values()

    def report(get_module):
        try:
            (got,) = get_module().run(x)
            print("right" if np.allclose(got, want, atol=0.02) else "wrong", flush=True)
        except depute.BackendError as error:
            print("refused" if "does not survive a fork" in str(error) else error, flush=True)

    module, stop = None if parent == "idle" else depute.load("own.pte"), threading.Event()

    def keep_running():
        while parent == "running" and not stop.is_set():
            module.run(x)

    (thread := threading.Thread(target=keep_running)).start()
    time.sleep(0.05)
    if (child := os.fork()) == 0:
        signal.alarm(60)
        if module:
            report(lambda: module)
        report(lambda: depute.load("own.pte"))
        print(f"alternative={depute.load('either.pte').alternative}")
        # This frees the inherited module, and runs the libraries' exit handlers.
        sys.exit(3)
    print(f"status={os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])}")
    stop.set()
    thread.join()
    report(lambda: module or depute.load("own.pte"))


class Heap(ctypes.Structure):
    _fields_ = [("counts", ctypes.c_size_t * 10)]


def growth(path):
    """Prints as long_runs.c does. Python's own small objects count at 32 bytes each."""
    mallinfo = ctypes.CDLL(None).mallinfo2
    mallinfo.restype = Heap
    module, file = depute.load(path), Path(path).read_bytes()
    x = np.ones(module.meta().inputs[0].shape, np.float32)
    for runs, loads in ((1000, 100), (50_000, 500)):
        for _ in range(runs):
            module.run(x), module(x[::-1])
        for source in (path, file) * loads:
            depute.load(source, verify=True)(x)
            for mistake in (lambda: module.run(x[:1]), lambda: depute.load(file[:-200])):
                try:
                    mistake()
                    sys.exit("a mistake was not refused")
                except depute.Error:
                    pass
        gc.collect()
        # Its entries hold the names that were last looked up.
        sys._clear_type_cache()
        heap = mallinfo().counts
        mapped, resident = map(int, Path("/proc/self/statm").read_text().split()[:2])
        page = os.sysconf("SC_PAGESIZE")
        print(heap[4] + heap[7] + 32 * sys.getallocatedblocks(), resident * page, mapped * page)


if __name__ == "__main__":
    signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.alarm(300)
    globals()[sys.argv[1]](sys.argv[2])
    sys.stdout.flush()
    # A thread may still be in an endless run.
    os._exit(0)
