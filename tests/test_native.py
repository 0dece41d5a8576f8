"""The loader: what it says when it cannot build, and what it refuses to pass to C++."""

import re
from pathlib import Path

import pytest
import torch

from cotsweep.native import build

SOURCE = """
#include <cstdint>
extern "C" void add(float *to, const double *const *terms, const int64_t *count,
                    long size, float factor) {
  for (long i = 0; i < size; i++)
    for (long k = 0; k < (count ? *count : 1); k++) to[i] += factor * terms[k][i];
}
"""


@pytest.fixture
def load(monkeypatch, tmp_path):
    """Builds this text, with a cache of its own."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setattr(build, "__file__", str(tmp_path / "build.py"))

    def load_text(text):
        (tmp_path / "trial.cpp").write_text(text)
        return build.library.__wrapped__("trial")

    return load_text


def named_log(caplog):
    return Path(re.search(r"log is (.*\.log)", caplog.text)[1]).read_text()


def test_the_note_names_the_log_of_a_failed_build(load, caplog):
    assert load("int broken = no_such_name;") is None
    assert "no_such_name" in named_log(caplog)


def test_the_note_names_a_log_where_there_is_no_compiler(load, caplog, monkeypatch):
    monkeypatch.setenv("CXX", "no-such-compiler")
    assert load(SOURCE) is None
    assert "No such file or directory: 'no-such-compiler'" in named_log(caplog)


def test_the_note_gives_the_reason_where_there_can_be_no_log(load, caplog, tmp_path):
    (tmp_path / "cache").touch()
    assert load(SOURCE) is None
    assert "Not a directory" in caplog.text


def test_a_changed_header_is_built_again(load, tmp_path):
    for value in (1, 2):
        (tmp_path / "value.h").write_text(f"int value = {value};")
        assert load('#include "value.h"\nextern "C" int get() { return value; }').get() == value


def test_only_arguments_that_fit_the_declaration_reach_it(load):
    add, to, term = load(SOURCE).add, torch.zeros(3), torch.ones(3).double()
    good = [to, [term, 2 * term], torch.tensor(2), 3, 0.5]
    for index, bad, named in [
        (0, to.double(), "`to`.*float32, not torch.float64"),
        (0, to.to("meta"), "`to`.*on meta"),
        (0, torch.zeros(6)[::2], "`to`.*layout"),
        (0, to.to_sparse(), "`to`.*layout"),
        (0, 7, "`to`.*not int"),
        (1, [term, to], "`terms`.*float64, not torch.float32"),
        (1, term, "`terms`.*list"),
        (2, torch.tensor(2).int(), "`count`.*int64"),
        (3, 3.0, "integer"),
    ]:
        with pytest.raises(TypeError, match=named):
            build.call(add, *good[:index], bad, *good[index + 1 :])
    with pytest.raises(TypeError, match="add takes 5 arguments, not 4"):
        build.call(add, *good[:-1])
    assert not to.any()
    build.call(add, *good)
    build.call(add, to, [term], None, 2, 1)
    assert to.tolist() == [2.5, 2.5, 1.5]
