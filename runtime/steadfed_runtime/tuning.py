"""Settings that hold for a whole process. Only steadfed's own processes get them, never a program that imports it."""

import atexit
import gc


def tune_process() -> None:
    # A full collection walks all of torch's objects and a hundred for each connection. By default it runs several
    # times while torch is imported, again and again while a crowd joins, and at exit.
    gc.set_threshold(*gc.get_threshold()[:2], 100)
    atexit.register(gc.freeze)
