"""Checks a ZIP's files and publishes all or none of them, durably, with a list of what it did."""

import ctypes
import fcntl
import hashlib
import json
import os
import re
import shutil
import stat
import sys
import tempfile
import zipfile

drop, public = sys.argv[1:]
UNFIT = re.compile(r"(^|/)\.{0,2}(/|$)|\0")


def sync():
    if ctypes.CDLL(None, use_errno=True).syncfs(folder):
        raise OSError(ctypes.get_errno(), "syncfs")


os.makedirs(public, exist_ok=True)
folder = os.open(public, os.O_RDONLY)
fcntl.flock(folder, fcntl.LOCK_EX | fcntl.LOCK_NB)
with open(drop, "rb") as file:
    checksum = hashlib.file_digest(file, "sha256").hexdigest()

hidden = tempfile.mkdtemp(prefix=".", dir=public)
try:
    with zipfile.ZipFile(drop) as archive:
        members = [member for member in archive.infolist() if not member.is_dir()]
        names = [member.filename for member in members]
        faults = [
            member.filename
            for member in members
            if not member.file_size
            or stat.S_ISLNK(member.external_attr >> 16)
            or UNFIT.search(member.filename)
            or os.path.isdir(f"{public}/{member.filename}")
        ]
        if faults or len(set(names)) < len(names) or sum(m.file_size for m in members) > 1e9:
            sys.exit(f"Refused: {faults}")
        parents = {name.rpartition("/")[0] for name in names}
        for parent in parents:
            os.makedirs(f"{hidden}/new/{parent}", exist_ok=True)
        for name, member in zip(names, members, strict=True):
            with archive.open(member) as content, open(f"{hidden}/new/{name}", "xb") as copy:
                shutil.copyfileobj(content, copy)
    # Enough to put everything back after a kill.
    existed = [os.path.exists(f"{public}/{name}") for name in names]
    with open(f"{hidden}/journal.json", "w") as journal:
        journal.write(json.dumps([names, existed]))
    sync()
except BaseException:
    shutil.rmtree(hidden)
    raise

for parent in parents:
    os.makedirs(f"{public}/{parent}", exist_ok=True)
for number, name in enumerate(names):
    if existed[number]:
        os.link(f"{public}/{name}", f"{hidden}/old-{number}")
    os.replace(f"{hidden}/new/{name}", f"{public}/{name}")
sync()
shutil.rmtree(hidden)

files = [
    {"file": name, "check": "passed", "overwrite": was}
    for name, was in zip(names, existed, strict=True)
]
with open("history.jsonl", "a") as history:
    history.write(json.dumps({"checksum": checksum, "files": files}) + "\n")
