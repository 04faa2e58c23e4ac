"""A program that uses `shortlist.local`, and prints what became of its process."""

import asyncio
import ctypes
import json
import logging
import os
import signal
import subprocess
import sys
import threading

import psutil

import shortlist

MODEL = sys.argv[1]


def settings():
    loggers = (logging.root, logging.getLogger("shortlist"), logging.getLogger("aiohttp"))
    return [
        dict(os.environ),
        subprocess.check_output(["env"], text=True),  # With what native code has set.
        [repr(signal.getsignal(number)) for number in signal.valid_signals()],
        [repr((each.level, each.handlers, each.propagate)) for each in loggers],
    ]


def held():
    process = psutil.Process()
    return {
        "threads": [thread.name for thread in threading.enumerate()],
        "children": len(process.children(recursive=True)),
        "maps_the_model": any(each.path == MODEL for each in process.memory_maps()),
        "descriptors": process.num_fds(),
    }


async def in_a_notebook():
    """Its event loop is running."""
    with shortlist.local(MODEL, threads=2) as client:
        answer = client.generate("Go", regex="[ab]{9}", checks="size(text) == 9", n=4, seed=1)
        return answer.text, settings(), held()


def llamas_log():
    import llama_cpp

    callback, data = llama_cpp.llama_log_callback(), ctypes.c_void_p()
    llama_cpp.llama_log_get(ctypes.byref(callback), ctypes.byref(data))
    return ctypes.cast(callback, ctypes.c_void_p).value


before, log, rounds = settings(), llamas_log(), []
loop = asyncio.new_event_loop()
for _ in range(int(sys.argv[2])):
    text, inside, held_inside = loop.run_until_complete(in_a_notebook())
    is_alone = before == inside == settings() and llamas_log() == log
    rounds.append({"text": text, "is_alone": is_alone, "inside": held_inside, "after": held()})
print(json.dumps(rounds))
