"""Public logs, which are not ours to commit. Two environment variables name their folders.

`METERS_FORMAT_CORPUS` may name several, separated as in `PATH`.
"""

import json
import os
from pathlib import Path

import pytest

from meters import read_log

CORPUS = os.environ.get("METERS_LOG_CORPUS")
EXPECTED = json.loads(Path(CORPUS, "expected.json").read_text()) if CORPUS else {}
FORMATS = filter(None, os.environ.get("METERS_FORMAT_CORPUS", "").split(os.pathsep))
BY_FORMAT = {
    Path(folder, name): figures
    for folder in FORMATS
    for name, figures in json.loads(Path(folder, "expected.json").read_text()).items()
}


@pytest.mark.parametrize("name", EXPECTED)
def test_a_public_log_gives_its_figures(name):
    log = read_log(Path(CORPUS, name))
    assert log.counts == {kind: figures["rows"] for kind, figures in EXPECTED[name].items()}
    for kind, figures in EXPECTED[name].items():
        pandas, polars = log.to_pandas(kind), log.to_polars(kind)
        assert len(pandas) == len(polars) == len(list(log.records(kind))) == figures["rows"]
        for key, expected in figures["finite"].items():
            for column in (pandas[key].dropna(), polars[key].drop_nulls()):
                values = column.dt.total_seconds() if key == "eta" else column
                assert [len(values), values.sum()] == pytest.approx(expected, abs=1e-5), (kind, key)
    assert name in str(log.summary())


@pytest.mark.parametrize("path", BY_FORMAT, ids=lambda path: path.name)
def test_a_public_file_of_another_writer_gives_its_figures(path):
    log = read_log(path)
    for kind, columns in BY_FORMAT[path]["finite"].items():
        for key, expected in columns.items():
            for values in (log.to_pandas(kind)[key].dropna(), log.to_polars(kind)[key].drop_nulls()):
                assert [len(values), values.sum()] == pytest.approx(expected, abs=1e-5), (kind, key)
    if "best" in BY_FORMAT[path]:
        assert log.summary()["best"][0]["value"] == pytest.approx(BY_FORMAT[path]["best"], abs=1e-5)
    assert log.plot().axes


@pytest.mark.skipif(not CORPUS, reason="needs the public logs")
def test_a_public_crash_quotes_the_error_that_ended_it_and_no_handled_one():
    finding = read_log(Path(CORPUS, "slowfast-test-crash.log")).check().findings[-1]
    assert finding.message.endswith("RuntimeError: each element in list of batch should be of equal size")
