"""Makes and reads a repository with whichever icechunk the interpreter has: `icechunk_peer.py make|read|add FOLDER`."""

import datetime
import json
import sys
from pathlib import Path

import icechunk
import numpy as np
import zarr


def make(storage, folder):
    """The arrays `v` and `g/virtual`. `v` is 0 to 999 at the tag v1, then doubled on main, and negated on dev."""
    (folder.parent / "raw").mkdir()
    (folder.parent / "raw/bytes").write_bytes(bytes(range(20)))
    config, prefix = icechunk.RepositoryConfig.default(), f"file://{folder.parent}/raw/"
    config.set_virtual_chunk_container(icechunk.VirtualChunkContainer(prefix, icechunk.local_filesystem_store("/")))
    repository = icechunk.Repository.create(storage, config, authorize_virtual_chunk_access={prefix: None})
    session = repository.writable_session("main")
    root = zarr.create_group(session.store)
    root.create_array("v", data=np.arange(1000.0), chunks=(400,), compressors=None, dimension_names=["t"])
    root.create_array("g/virtual", shape=(8,), chunks=(4,), dtype="u1", compressors=None)[4:] = 7
    now = datetime.datetime.now(datetime.UTC) + datetime.timedelta(seconds=2)
    session.store.set_virtual_ref("g/virtual/c/0", prefix + "bytes", offset=10, length=4, checksum=now)
    first = session.commit("first")
    repository.create_tag("v1", first)
    repository.create_branch("dev", first)
    for branch, factor in [("main", 2), ("dev", -1)]:
        session = repository.writable_session(branch)
        zarr.open_array(session.store, path="v")[:] = factor * np.arange(1000.0)
        session.commit(branch)
    return first


def read(storage, _):
    """The sum of each array but the virtual one on main, the messages of its commits, and what the last one added."""
    repository = icechunk.Repository.open(storage)
    root = zarr.open_group(repository.readonly_session("main").store, mode="r")
    arrays = {path: own for path, own in root.members(max_depth=None) if isinstance(own, zarr.Array)}
    history = list(repository.ancestry(branch="main"))
    added = repository.diff(from_snapshot_id=history[1].id, to_snapshot_id=history[0].id).new_arrays
    sums = {path: float(own[...].sum()) for path, own in arrays.items() if "virtual" not in path}
    return {"sums": sums, "messages": [own.message for own in history], "added": sorted(added)}


def add(storage, _):
    """Commits a change to every array's first element, and collects garbage."""
    repository = icechunk.Repository.open(storage)
    session = repository.writable_session("main")
    for path, own in zarr.open_group(session.store).members(max_depth=None):
        if isinstance(own, zarr.Array) and "virtual" not in path:
            own[(0,) * own.ndim] += 1
    session.commit("add")
    repository.garbage_collect(datetime.datetime.now(datetime.UTC))


if __name__ == "__main__":
    folder = Path(sys.argv[2]).absolute()
    print(json.dumps(globals()[sys.argv[1]](icechunk.local_filesystem_storage(str(folder)), folder)))
