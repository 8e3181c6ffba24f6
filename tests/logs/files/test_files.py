"""Files as they are found: saved by other programs, damaged, or past the limits."""

import gzip
import json
import tracemalloc

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from meters import MetersWarning, read_log
from meters.logs._files import byte_reader
from meters.logs._files.lines import LineReader
from meters.logs._validate import Validation
from tests.support import quiet, read_lines, write_run

OURS = '{"_type":"train_iter","_v":1,"step":1%s}\n'


@pytest.fixture(scope="module")
def clean(tmp_path_factory):
    return write_run(tmp_path_factory.mktemp("run") / "stats.jsonl")


@pytest.mark.parametrize("chunk", [2**18, 1001])
@pytest.mark.parametrize(
    "save",
    [
        lambda text: text.replace("\n", "\r\n"),
        lambda text: text.replace("\n", "\r\r\n"),
        lambda text: text.replace("\n", "\r"),
        lambda text: text.rstrip(),
        lambda text: text.replace("\n", "  \n") + "\n\n",
        lambda text: text.encode("utf-8-sig"),
        lambda text: text.encode("cp1252"),
        lambda text: text.replace("\n", "\r\n").encode("utf-16"),
        lambda text: text.encode("utf-16-be"),
        lambda text: text.encode("utf-32"),
        lambda text: (text.partition("\n")[0] + "\n").encode("utf-16") + text.partition("\n")[2].encode(),
        lambda text: gzip.compress(text.encode("utf-16")),
        lambda text: text.replace("\n", "\n" + "\0" * 3000),
        lambda text: b"\xff\x81 " + text.encode(),
        lambda text: text.replace('{"_type"', 'json_stats: {"_type"'),
    ],
)
def test_a_file_saved_another_way_gives_the_same_table(clean, read, monkeypatch, save, chunk):
    expected = read_log(clean).to_pandas()
    monkeypatch.setattr(byte_reader, "CHUNK", chunk)
    assert read(save(clean.read_text(encoding="utf-8"))).to_pandas().equals(expected)


@pytest.mark.parametrize(("end", "lines"), [("\r\n", [1, 2]), ("\r\r\n", [1, 2]), ("\r\r\r", [1, 4])])
def test_a_block_that_ends_inside_a_line_ending_adds_no_line(read, monkeypatch, end, lines):
    record = (OURS % "").rstrip()
    for size in range(len(record), len(record) + 4):
        monkeypatch.setattr(byte_reader, "CHUNK", size)
        assert read(2 * (record + end)).to_polars()["line"].to_list() == lines


def test_utf8_after_utf16_is_found_wherever_a_block_ends(read, monkeypatch):
    start = (OURS % "").encode("utf-16")
    for size in range(len(start) - 4, len(start) + 30):
        monkeypatch.setattr(byte_reader, "CHUNK", size)
        assert read(start + 3 * (OURS % "").encode()).counts == {"train_iter": 4}


@quiet
def test_a_file_that_is_being_written_reads_up_to_its_last_whole_record(clean, read):
    first, second = clean.read_bytes().splitlines(keepends=True)[:2]
    for cut in range(len(second) - 1):
        log = read(first + second[:cut])
        assert log.counts == {"train_iter": 1}
        assert len(log.problems) == (cut > 1)


def test_each_unreadable_file_names_its_cause(read, clean, tmp_path):
    for content, cause in [(b"", "is empty"), (b"\n \n", "is empty"), (bytes(range(256)) * 9, "binary file")]:
        with pytest.raises(ValueError, match=cause):
            read(content)
    with pytest.raises(ValueError, match="gzip data is cut off"):
        read(gzip.compress(clean.read_bytes())[:15])
    with pytest.raises(IsADirectoryError, match="folder"):
        read_log(tmp_path)
    with pytest.raises(FileNotFoundError, match="missing"):
        read_log(tmp_path / "missing")
    with pytest.raises(ValueError, match="empty list"):
        read_log(tmp_path.glob("*.none"))
    with pytest.raises(ValueError, match="no 'test_iter' records; it has train_iter, train_epoch"):
        read_log(clean).records("test_iter")
    with pytest.warns(MetersWarning, match="no records"):
        assert read("hello\n").summary()["counts"] == {}


def test_a_cut_off_gzip_gives_what_it_holds(clean, read):
    packed = gzip.compress(clean.read_bytes())
    with pytest.warns(MetersWarning, match="gzip data is cut off"):
        records = [record.to_dict() for record in read(packed[: len(packed) // 2]).records()]
    assert len(records) > 5
    assert records == read_lines(clean)[: len(records)]


@pytest.mark.slow
@pytest.mark.parametrize("prefix", ["", "json_stats: "])
@pytest.mark.parametrize(
    ("within", "past", "reason"),
    [
        (',"x":' + "[" * 63 + "]" * 63, ',"x":' + "[" * 64 + "]" * 64, "limit of 64"),
        (',"x":' + "[" * 63 + "nan" + "]" * 63, ',"x":' + "[" * 10**6, "limit of 64"),
        (',"x":"' + "y" * (2**24 - 100) + '"', ',"x":"' + "y" * 2**24 + '"', "16 MiB"),
    ],
    ids=["depth", "endless depth", "length"],
)
def test_a_line_past_a_limit_is_refused_alone(read, prefix, within, past, reason):
    with pytest.warns(MetersWarning, match=reason):
        log = read("".join(prefix + OURS % part for part in (within, past, "")))
    assert [problem.line for problem in log.problems] == [2]
    assert log.to_polars()["line"].to_list() == [1, 3]


@pytest.mark.slow
@pytest.mark.parametrize("prefix", ["", "json_stats: "])
def test_a_line_past_the_limit_on_keys_is_refused_alone(read, prefix):
    # With `_type`, `_v` and `step`, 200 lines have 9,999 keys.
    keys = [range(50 * line, min(50 * line + 50, 9996)) for line in range(200)] + [["a"], ["b"], []]
    with pytest.warns(MetersWarning, match="10,000 distinct keys"):
        log = read("".join(prefix + OURS % "".join(f',"{key}":1' for key in each) for each in keys))
    assert ([problem.line for problem in log.problems], log.counts) == ([202], {"train_iter": 202})


@quiet
def test_an_endless_line_takes_bounded_memory(tmp_path):
    with gzip.open(tmp_path / "log.gz", "wb", compresslevel=1) as file:
        for _ in range(200):
            file.write(b"x" * 2**20)
        file.write(b"\n" + (OURS % "").encode())
    tracemalloc.start()
    log = read_log(tmp_path / "log.gz")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert log.counts == {"train_iter": 1}
    assert peak < 40 * 2**20


@pytest.mark.slow
@quiet
@pytest.mark.parametrize("unit", ['{"', "{'a':1,", '{"a":"\\', '{"a":1}', "{'a':tensor(", '{"a": 111', "{ "])
def test_a_line_of_false_starts_ends(read, unit):
    assert read(unit * 100_000 + "\n" + OURS % "").counts == {"train_iter": 1}


FOREIGN = b"""json_stats: {"_type": "train_iter", "epoch": "1/2", "iter": "1/2", "eta": "0:01:00", "mem": 9}
{'_type': 'val_epoch', 'epoch': '1/2', 'top1_err': 92.08, 'RAM': '18.40/125.82G', 'x': [1, 2]}
{"iteration": 19, "total_loss": 4.8, "eta_seconds": 861.8}
{"train_loss": 2.8, "test_acc1": 35.7, "epoch": 0}
"""
PIECES = [*(bytes([byte]) for byte in b"{}[]\"',:\\\n\r\0\xff-e9/"), b"NaN", b"1e999", b"9" * 30, b"\\ud800"]
edits = st.tuples(st.floats(0, 1), st.integers(0, 12), st.sampled_from(PIECES) | st.binary(max_size=3))
odd_values = st.sampled_from(
    [None, True, -1, 2**63, 1e300, "", "x", "9" * 18, [], [[1], "a"], {}, {"loss": "x"}]
)


def use_every_way(log, path):
    assert len(log.to_pandas()) == len(log.to_polars()) == sum(log.counts.values())
    assert len([record.to_json() for record in log.records()]) == sum(log.counts.values())
    json.dumps(log.summary(), allow_nan=False)
    assert "<table" in log._repr_html_()
    assert all(fault.line > 0 for fault in Validation().faults(LineReader(str(path))))


@pytest.mark.slow
@quiet
@settings(max_examples=150)
@given(st.lists(edits, max_size=12))
def test_a_mutated_log_never_crashes_the_reader(clean, read, tmp_path, changes):
    data = bytearray(FOREIGN + b"".join(clean.read_bytes().splitlines(keepends=True)[9:13]))
    for place, length, piece in changes:
        start = int(place * len(data))
        data[start : start + length] = piece
    use_every_way(read(b"\n" + bytes(data) + b"\n" + (OURS % "").encode()), tmp_path / "log")


@pytest.mark.slow
@quiet
@settings(max_examples=150)
@given(st.data())
def test_values_of_any_type_never_crash_the_reader(clean, read, tmp_path, data):
    records = read_lines(clean)[:13]
    for _ in range(4):
        key = data.draw(st.sampled_from([*records[0], *records[-1], "name", "rank", "line"][2:]))
        value, rows = (
            data.draw(odd_values),
            data.draw(st.sampled_from([records[:1], records[-1:], records[1:]])),
        )
        for record in rows:
            record[key] = value
    use_every_way(read("\n".join(map(json.dumps, records)) + "\n" + OURS % ""), tmp_path / "log")
