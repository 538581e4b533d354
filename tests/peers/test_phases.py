"""Parts that go through a job's phases share all of its work, and give the bytes of one run."""

import os
import shutil
import subprocess

import numpy as np
import pytest

from phased import JOBS, make_inputs
from stores import files
from support import BINARY, COMMAND_AT_FAULT, DATA_AT_FAULT, ROOT, convert, fail, write

PARTS = 8
MORE_JOBS = {
    "packed anomaly": ["cube", "--expr", "d=t - nanmean(t, axis='time')", "--dtype", "i16", "--pack", "auto"],
    "monthly": ["cube", "--each", "std(a, every='month')"],
    "median": ["cube", "--each", "median(a, axis='time')", "--chunks", "y=6,x=8"],
    "labels": ["cube", "--expr", "m=max(t, by=int8(t[0] > 280)) + argmin(t) + prod(int8(t > 0))"],
    "window": ["cube", "--each", "mean(a, axis='time', window=9)", "--chunks", "time=-1,y=8,x=8"],
    "series": ["days/*.nc", "--concat", "time", "--chunks", "time=-1,x=10", "--shards", "x=30"],
    "rescaled pyramid": ["volume", "--pyramid", "3", "--rescale", "auto", "--dtype", "u8", "--chunks", "16,7,96"],
}


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    return make_inputs(tmp_path_factory.mktemp("inputs"))


def in_phases(count, *command):
    """The report of each part in each phase, and that of --finalize."""
    phases = convert(*command, "--dry-run")["phases"]
    reports = [
        [
            convert(*command, "--part", f"{part}/{count}", "--phase", phase, "--threads", 1 + part % 3)
            for part in range(count)
        ]
        for phase in range(phases)
    ]
    return reports, convert(*command, "--finalize")


@pytest.mark.parametrize("job", JOBS)
def test_eight_parts_share_the_reading(inputs, job, tmp_path):
    (source, *flags), phases = JOBS[job]
    whole = convert(inputs / source, tmp_path / "whole", *flags)
    reports, final = in_phases(PARTS, inputs / source, tmp_path / "parts", *flags)
    assert files(tmp_path / "parts") == files(tmp_path / "whole")
    assert len(reports) >= phases and sorted(os.listdir(tmp_path)) == ["parts", "whole"]
    for key in ("read", "written"):
        each = [sum(phase[part]["bytes"][key] for phase in reports) for part in range(PARTS)]
        print(
            f"{job} in {len(reports)} phases, {key}: {sum(each) / whole['bytes'][key]:.2f} times one run, most {max(each) * PARTS / sum(each):.2f} shares"
        )
        assert sum(each) + final["bytes"][key] <= 1.2 * whole["bytes"][key]
        assert max(each) <= 2 * sum(each) / PARTS or (job in ("mean", "labels") and key == "written")


@pytest.mark.parametrize("job", MORE_JOBS)
def test_any_job_gives_the_bytes_and_counts_of_one_run(inputs, job, tmp_path):
    source, *flags = MORE_JOBS[job]
    whole = convert(inputs / source, tmp_path / "whole", *flags)
    _, final = in_phases(3, inputs / source, tmp_path / "parts", *flags)
    assert files(tmp_path / "parts") == files(tmp_path / "whole")
    for key in ("chunks_written", "clamped", "nodata", "max_error"):
        assert [array.get(key) for array in final["arrays"]] == [array.get(key) for array in whole["arrays"]], key


def test_the_dry_run_of_a_phase_has_the_room_that_the_work_folder_takes(tmp_path):
    source = write(tmp_path / "in", np.ones((64, 64, 64), "f4"), chunks=(1, 64, 64))
    report = convert(source, tmp_path / "out", "--chunks", "-1,4,4", "--part", "0/2", "--phase", 0, "--dry-run")
    assert sum(each["temporary_bytes"] for each in report["passes"]) == 4 * 64**3


def test_a_phase_needs_all_of_the_one_before(inputs, tmp_path):
    command = [inputs / "cube", tmp_path / "out", *JOBS["rechunk"][0][1:3]]
    convert(*command, "--part", "1/3", "--phase", 0)
    for share in (["--part", "0/3", "--phase", 1], ["--finalize"]):
        assert "phase 0 is not complete: missing --part 0/3, 2/3" in fail(*command, *share, status=DATA_AT_FAULT)
    convert(*command, "--part", "0/3", "--phase", 0)
    convert(*command, "--part", "2/3", "--phase", 0, "--max-memory", "1GiB")
    assert "the same --max-memory" in fail(*command, "--part", "0/3", "--phase", 1, status=DATA_AT_FAULT)
    convert(*command, "--part", "2/3", "--phase", 0)
    assert "last is 1" in fail(*command, "--part", "0/3", "--phase", 2, status=COMMAND_AT_FAULT)
    next(tmp_path.glob(".out*/phases/*/0/*/operand0/result0/0/0")).unlink()
    assert "missing or damaged" in fail(*command, "--part", "0/1", "--phase", 1, status=DATA_AT_FAULT)
    assert not (tmp_path / "out").exists()


def test_a_later_phase_takes_the_headers_from_the_index_unless_the_file_has_changed(inputs, tmp_path):
    shutil.copytree(inputs / "days", tmp_path / "days")
    command = [tmp_path / "days/*.nc", tmp_path / "out", "--concat", "time"]
    assert "phase 0 is not complete" in fail(*command, "--part", "0/1", "--phase", 1, status=DATA_AT_FAULT)
    convert(*command, "--part", "0/1", "--phase", 0)
    shutil.copy(tmp_path / "days/3.nc", tmp_path / "days/4.nc")
    assert "3.nc" in fail(*command, "--part", "0/1", "--phase", 1, status=DATA_AT_FAULT)


SBATCH = """#!/bin/bash
# Runs a job at once, with each task of its array in turn.
last=0
while [[ $1 == --* ]]; do [[ $1 == --array=* ]] && last=${1##*-}; shift; done
script=$(cat "$1") && shift
for task in $(seq 0 "$last"); do SLURM_ARRAY_TASK_ID=$task sh -c "$script" job "$@" >&2 || exit 1; done
echo 7
"""


def test_the_slurm_script_submits_each_phase(inputs, tmp_path):
    (tmp_path / "sbatch").write_text(SBATCH)
    (tmp_path / "sbatch").chmod(0o755)
    source, *flags = JOBS["packing"][0]
    environment = os.environ | {"PATH": f"{tmp_path}:{os.environ['PATH']}", "ZARR_CONVERT": BINARY}
    command = [ROOT / "docs/examples/slurm.sh", "3", inputs / source, tmp_path / "out", *flags]
    assert (
        subprocess.check_output(command, env=environment, text=True)
        == "phase 0: job 7\nphase 1: job 7\nfinalize: job 7\n"
    )
    convert(inputs / source, tmp_path / "whole", *flags)
    assert files(tmp_path / "out") == files(tmp_path / "whole")
