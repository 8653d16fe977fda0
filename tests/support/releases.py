"""The code of earlier commits, and their stores."""

import io
import sqlite3
import subprocess
import tarfile
from contextlib import closing

from tests.support.needs import ROOT, need

FIXTURES = ROOT / "tests" / "fixtures"


def environment_of(commit, folder):
    """Under which `as_process` runs that commit's proxy."""
    archive = subprocess.run(["git", "archive", commit, "proxy"], cwd=ROOT, capture_output=True, check=False)
    need(archive.returncode == 0, f"commit {commit} in the git history")
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
        files.extractall(folder / commit, filter="data")
    return {"PYTHONPATH": str(folder / commit / "proxy")}


def rows_of(file):
    with closing(sqlite3.connect(f"{file.as_uri()}?immutable=1", uri=True)) as db:
        return db.execute("SELECT key, expires, rank, value FROM records").fetchall()


def copy_to_server(rows, redis, version=1):
    """As that format laid them out. This is written out here, so that a change to the store's own code shows."""
    pipeline = redis.client.pipeline(transaction=False).set("turnstop:format", version)
    stamp = {1: "0123456789abcdef", 2: "2.0123456789abcd"}[version]
    for key, expires, rank, value in rows:
        pipeline.set(f"turnstop:{key}", f"{stamp} {expires} {rank or ''}\n".encode() + value)
        if rank:
            pipeline.zadd("turnstop:ranks", {f"{rank} turnstop:{key}": 0})
    pipeline.execute()
    return redis.url
