# SPDX-License-Identifier: GPL-2.0
"""mixed.py CASE...: ways to call a function, each for a second of processor time."""

import os
import sys
import time


def spin(seconds=1.0):
    end = time.thread_time() + seconds
    while time.thread_time() < end:
        for _ in range(3000):
            pass


def through_c():
    import ctypes

    @ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_void_p)
    def compare(_a, _b):
        spin(0.02)
        return 0

    # This one is called by C too, but by the interpreter's own.
    def searches(_):
        return ctypes.CDLL(None).bsearch(None, b" ", 1, 1, compare)

    sorted(range(100), key=searches)


def threads():
    import threading

    def left():
        spin(0.5)

    def right():
        spin(0.5)

    both = [threading.Thread(target=it) for it in (left, right)]
    for it in both:
        it.start()
    for it in both:
        it.join()


def generators():
    def inner():
        for _ in range(50):
            yield spin(0.02)

    def outer():
        yield from inner()

    for _ in outer():
        pass


def coroutines():
    import asyncio

    async def awaited():
        await asyncio.sleep(0)
        spin(0.02)

    async def task():
        for _ in range(25):
            await awaited()

    async def both():
        await asyncio.gather(task(), task())

    asyncio.run(both())


def forks():
    def child():
        spin()
        os._exit(0)

    if os.fork() == 0:
        child()
    os.wait()


def replaced():
    """Each function is freed before the next is made, most often at its address."""
    for number in range(50):
        names = {"spin": spin}
        exec(f"def made{number}(): spin(0.02)\ndef maker{number}(): made{number}()", names)
        names[f"maker{number}"]()
        names.clear()


def odd_names():
    def function():
        spin(0.3)

    for name in ("größe", "大小", "🐍", "a;b\n<script>\x1b[0m"):
        function.__code__ = function.__code__.replace(co_qualname=name)
        function()


def brief():
    spin(0.15)


for case in sys.argv[1:]:
    globals()[case]()
