"""Public logs, which are not ours to commit. METERS_LOG_CORPUS names their folder."""

import json
import os
from pathlib import Path

import pytest

from meters import read_log

CORPUS = os.environ.get("METERS_LOG_CORPUS")
EXPECTED = json.loads(Path(CORPUS, "expected.json").read_text()) if CORPUS else {}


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
