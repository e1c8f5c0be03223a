"""Text files read the same however they were saved, and other bytes are refused."""

import numpy as np
import pytest

from support import assert_fails, run
from support.circle_file import Graph, recorded_ranges


@pytest.fixture
def calibrate(tmp_path):
    """The words of a job that reads the list of files `list`."""
    graph = Graph()
    graph.add("NEG", [graph.input("x", [1])], {"y": [1]})
    graph.save(tmp_path / "m.circle")
    np.float32([-2]).tofile(tmp_path / "é")
    np.float32([5]).tofile(tmp_path / "模型😀")
    files = "--input_model m.circle --output_model out.circle --input_data list"
    return f"calibrate {files} --min_percentile 0 --max_percentile 100 --no-sync".split()


@pytest.mark.parametrize(
    ("encoding", "end"),
    [("utf-8", "\r"), ("utf-16-le", "\r\n"), ("utf-16-be", "\n"), ("utf-32-le", "\n"), ("utf-32-be", "\n\n")],
)
def test_the_mark_tells_the_encoding(tmp_path, calibrate, encoding, end):
    (tmp_path / "list").write_bytes(f"\ufeffé{end}模型😀".encode(encoding))
    run(*calibrate, cwd=tmp_path)
    assert np.ravel(recorded_ranges(tmp_path / "out.circle")["x"]).tolist() == [-2, 5]


@pytest.mark.parametrize(
    ("content", "says"),
    [
        ("a\né".encode("latin-1"), "list: line 2 is not UTF-8 text"),
        ("ab".encode("utf-16-le"), "list: line 1 is not UTF-8 text"),
        ("a\nb\nc".encode("utf-16")[:-1], "list: line 3 is not UTF-16LE text"),
        (b"a\n\xf6\x96\x91\x99\nb", "list: line 2 is not UTF-8 text"),
        (b"<!DOCTYPE html>", "HTML page"),
    ],
)
def test_nothing_is_guessed(tmp_path, calibrate, content, says):
    (tmp_path / "list").write_bytes(content)
    assert_fails(*calibrate, "--input_data_format", "list", says=says, untouched=tmp_path, cwd=tmp_path)
