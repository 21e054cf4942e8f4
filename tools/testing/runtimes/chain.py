# SPDX-License-Identifier: GPL-2.0
"""Python functions, and the C that they call, until SIGUSR1."""

import json
import re
import signal

done = False


def finish(*_):
    global done
    done = True


def weigh(word):
    return sum(ord(letter) for letter in word) % 17


def third(number):
    return re.sub("1+", "-", str(number * number))


def second(count):
    return json.loads(json.dumps([{"word": third(i)} for i in range(count)]))


def first():
    return sorted((entry["word"] for entry in second(20)), key=weigh)


signal.signal(signal.SIGUSR1, finish)
for _ in range(100):
    first()
print("ready", flush=True)
while not done:
    first()
