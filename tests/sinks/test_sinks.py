import errno
import io
import logging
import os
import pickle
import sys
from functools import partial
from pathlib import Path

import pytest

from meters import MetersWarning, TrainMeter, ValMeter, parse_record
from meters.sinks import JsonLines, Logger, TensorBoard
from tests.support import Collected, read_lines

RECORD = parse_record({"_type": "train_iter", "step": 1, "é": 1e-6})
LINE = '{"_type":"train_iter","step":1,"é":1e-6}'


def test_meters_share_a_file_and_no_record_waits_for_close(tmp_path):
    path, records = tmp_path / "new" / "folder" / "stats.jsonl", Collected()
    for meter in (TrainMeter(sinks=[path, records]), ValMeter(sinks=[str(path), records])):
        for _ in meter.track(range(10)):
            meter.update_stats(loss=1, lr=1) if isinstance(meter, TrainMeter) else meter.update_stats(
                mb_size=2
            )
        meter.log_epoch_stats()
        assert path.read_text().splitlines() == [record.to_json() for record in records]
    assert len(records) == 4


def test_a_file_is_appended_to_and_a_torn_line_is_ended_once(tmp_path):
    path = tmp_path / "log"
    path.write_text('old\n{"_type":"tra')
    sinks = [JsonLines(path, prefix="json_stats: "), JsonLines(path)]
    for sink in sinks:
        sink(RECORD)
    assert path.read_text(encoding="utf-8") == f'old\n{{"_type":"tra\njson_stats: {LINE}\n{LINE}\n'


def test_fsync_is_called_for_each_record(tmp_path, monkeypatch):
    synced = []
    monkeypatch.setattr(os, "fsync", synced.append)
    JsonLines(tmp_path / "log")(RECORD)
    JsonLines(tmp_path / "log", fsync=True)(RECORD)
    assert len(synced) == 1


@pytest.mark.parametrize("name", [".", "file/below"])
def test_a_path_that_cannot_be_opened_raises_when_the_meter_is_made(tmp_path, name):
    (tmp_path / "file").touch()
    with pytest.raises(OSError, match=f"can't open the log's path.*{tmp_path.name}"):
        TrainMeter(sinks=tmp_path / name)


def test_a_closed_or_pickled_meter_goes_on_writing(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    meter = TrainMeter(sinks="log")
    meter.update_stats(loss=1.0)
    meter.close()
    meter.close()
    monkeypatch.chdir("/")
    pickle.loads(pickle.dumps(meter)).log_epoch_stats()
    meter.log_epoch_stats()
    assert [wire["loss"] for wire in read_lines(tmp_path / "log")] == [1, 1]


def test_the_default_is_utf8_lines_on_stdout_and_an_empty_tuple_is_silent(monkeypatch):
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(io.BytesIO(), encoding="ascii"))
    for sinks in ((), None):
        meter = TrainMeter(sinks=sinks)
        meter.update_stats(extra={"é": 1.0})
        record = meter.log_epoch_stats()
    assert sys.stdout.buffer.getvalue().decode() == record.to_json() + "\n"


@pytest.mark.parametrize(("logger", "name"), [(None, "meters"), (logging.getLogger("mine"), "mine")])
def test_logger_writes_as_pyslowfast_does(caplog, logger, name):
    with caplog.at_level(logging.INFO):
        Logger(logger)(RECORD)
    assert caplog.record_tuples == [(name, logging.INFO, f"json_stats: {LINE}")]


@pytest.mark.parametrize("url", ["s3://bucket/x", Path("gs://bucket/x")])
def test_a_url_is_refused_and_makes_no_folder(tmp_path, monkeypatch, url):
    monkeypatch.chdir(tmp_path)
    for make in (lambda: TrainMeter(sinks=url), lambda: JsonLines(url), lambda: TensorBoard(Path(url))):
        with pytest.raises(ValueError, match="only to a file system"):
            make()
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("written", [0, 9])
def test_a_stale_handle_is_opened_again_and_loses_no_record(tmp_path, monkeypatch, written):
    sink, write, fstat = JsonLines(tmp_path / "log"), os.write, os.fstat
    stale, room = sink._file._fd, [written] * bool(written)

    def unless_stale(function, fd, *data):
        if fd != stale:
            return function(fd, *data)
        if data and room:
            return write(fd, data[0][: room.pop()])
        raise OSError(errno.ESTALE, "Stale file handle")

    monkeypatch.setattr(os, "write", partial(unless_stale, write))
    monkeypatch.setattr(os, "fstat", partial(unless_stale, fstat))
    with pytest.warns(MetersWarning, match="Stale"):
        sink(RECORD)
    sink(RECORD)
    torn = [LINE[:written]] * bool(written)
    assert (tmp_path / "log").read_text(encoding="utf-8").splitlines() == [*torn, LINE, LINE]
