"""Finding and starting helper programs, with a script in the place of tensorpress-hdf5."""

import os
import subprocess

import h5py
import pytest

from support import PROGRAM, assert_fails


@pytest.fixture
def model(tmp_path):
    with h5py.File(tmp_path / "m.h5", "w") as file:
        file["a"] = [1.0]
    return tmp_path / "m.h5"


def stand_in(folder, script):
    (folder / "tensorpress-hdf5").write_text(f"#!/bin/sh\n{script}\n")
    (folder / "tensorpress-hdf5").chmod(0o755)
    return {"TENSORPRESS_HELPERS": str(folder)}


@pytest.mark.parametrize(
    ("script", "says"), [("exit 127", "does not start"), ("printf %64s 0.0 >&3", "is not of version")]
)
def test_a_broken_helper_is_not_blamed_on_the_file(tmp_path, model, script, says):
    assert_fails("inspect", model, says=says, env=stand_in(tmp_path, script))


def test_a_helper_inherits_no_descriptor(tmp_path, model):
    env = os.environ | stand_in(tmp_path, f"[ -e /dev/fd/$HELD ]; echo $? > {tmp_path}/closed; echo noise")
    with model.open() as held:
        env["HELD"] = str(held.fileno())
        argv = [PROGRAM, "inspect", model]
        result = subprocess.run(argv, env=env, pass_fds=[held.fileno()], capture_output=True, check=False)
    assert (tmp_path / "closed").read_text() == "1\n"
    assert b"noise" not in result.stdout


def test_the_host_may_have_closed_its_standard_descriptors(model):
    script = '"$0" convert "$1" "$1.copy.h5" --quiet <&- >&- 2>&-'
    subprocess.run(["sh", "-c", script, PROGRAM, model], check=True)
    with h5py.File(f"{model}.copy.h5") as file:
        assert file["a"][0] == 1
