import fcntl
import json
import os
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[2] / "examples"

RUN_ALL = """
import json, runpy, sys
sys.path.insert(0, sys.argv[1])
for sys.argv in json.loads(sys.argv[2]):
    runpy.run_path(f"{sys.path[0]}/{sys.argv[0]}.py", run_name="__main__")
"""


@pytest.fixture(scope="session")
def folder(tmp_path_factory):
    """The same for all of pytest's workers."""
    base = tmp_path_factory.getbasetemp()
    made = (base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / "examples"
    made.mkdir(exist_ok=True)
    return made


@pytest.fixture(scope="session")
def run_examples(mpiexec, folder):
    """Starting a job takes longer than these small problems, so one job, of one worker, runs several."""

    def run(name, ranks, commands):
        with open(folder / f"{name}-{ranks}.printed", "a+") as printed:
            fcntl.flock(printed, fcntl.LOCK_EX)
            printed.seek(0)
            if lines := printed.read().splitlines():
                return lines
            words = json.dumps([command.split() for command in commands])
            job = mpiexec(ranks, "-c", RUN_ALL, EXAMPLES, words, cwd=folder, timeout=240)
            assert job.returncode == 0, job.stderr
            printed.write(job.stdout)
            return job.stdout.splitlines()

    return run
