"""A tap that prints what a test has put into `tap/`, and notes there what it was given."""

import json
import os
import sys
import time

words = sys.argv[1:]
if "--discover" in words:
    with open("tap/catalog") as catalog:
        sys.exit(print(catalog.read()))
given = {"variables": list(os.environ), "pid": os.getpid()}
for flag, path in zip(words[::2], words[1::2], strict=True):
    with open(path) as file:
        given[flag[2:]] = file.read()
with open("tap/calls", "a") as calls:
    print(json.dumps(given), file=calls)
with open("tap/script", "rb") as script:
    for line in script:
        order, _, rest = line.partition(b" ")
        if order == b"#sleep":
            sys.stdout.flush()
            time.sleep(float(rest))
        elif order == b"#log":
            sys.stderr.buffer.write(rest)
        elif order == b"#exit":
            code, _, half_a_line = rest.strip().partition(b" ")
            sys.stdout.buffer.write(half_a_line)
            sys.exit(int(code))
        else:
            sys.stdout.buffer.write(line)
