"""Options of the test run. `pytest --device cuda` runs the same tests on a GPU."""

import shutil
import subprocess

import pytest

import support


def pytest_addoption(parser):
    parser.addoption(
        "--device", nargs="?", const="cuda", choices=["cuda"], help="pass --device cuda to every run of zarr-convert"
    )


def pytest_configure(config):
    if device := config.getoption("--device"):
        support.EVERY_RUN.extend(["--device", device])
    # Half of the point is data at the edge of a type, in types that have no specification yet.
    config.addinivalue_line("filterwarnings", "ignore::RuntimeWarning")
    config.addinivalue_line("filterwarnings", "ignore::numpy.exceptions.ComplexWarning")
    config.addinivalue_line("filterwarnings", "ignore::zarr.errors.ZarrUserWarning")


def pytest_collection_modifyitems(config, items):
    if config.getoption("--device") and not has_gpu():
        for item in items:
            item.add_marker(pytest.mark.skip(reason="this machine has no NVIDIA GPU"))


def has_gpu():
    """Asks the driver's tool and not the product, so that a broken back end fails and is not skipped."""
    tool = shutil.which("nvidia-smi")
    return tool is not None and b"GPU" in subprocess.run([tool, "-L"], capture_output=True, check=False).stdout


@pytest.fixture
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def tiny_disk(tmp_path):
    """A file system of 128 KiB."""
    disk = tmp_path / "disk"
    disk.mkdir()
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=128k", "none", disk], check=False).returncode != 0:
        pytest.skip("this user may not mount a file system")
    yield disk
    subprocess.run(["umount", disk], check=True)
