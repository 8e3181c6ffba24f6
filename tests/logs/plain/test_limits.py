"""No line takes long, no file takes much memory, and no text raises."""

import itertools
import string
import time
import tracemalloc
import warnings

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from meters.logs._plain.lines import shapes
from meters.logs._plain.lines.segments import SEGMENT_LIMIT
from meters.logs._plain.reader import GuessingReader
from tests.logs.plain.helpers import TRAIN, by_epoch, column

HOSTILE = [
    "1",
    "[",
    "a:",
    "1.",
    "1,",
    " ",
    "a ",
    "a",
    "a-",
    "%|",
    "[=",
    "━",
    "\r",
    "\b",
    "\x1b[",
    "nan ",
    "epoch 1 ",
    "loss 1 ",
    "1/1 ",
    "1:",
    "(a",
    "1s ",
]


@pytest.mark.parametrize("piece", HOSTILE)
def test_a_line_of_16_mib_is_passed_over_in_seconds(read, piece):
    line = (piece.encode() * (2**24 // len(piece.encode()) - 1)).decode()
    start = time.process_time()
    log = read(line + "\n" + by_epoch("step {e} loss {t}"))
    assert column(log, "train_iter", "loss") == TRAIN
    assert time.process_time() - start < 30


def cpu_seconds(piece, length):
    line = b"step 1 loss 0.5 " + piece.encode() * ((length - 20) // len(piece.encode()))
    reader, start = GuessingReader(), time.process_time()
    reader.add(1, [line, line, line[16:], line[16:]])
    reader.update(final=True)
    assert reader.parts
    return time.process_time() - start


@pytest.mark.parametrize("piece", HOSTILE)
def test_the_longest_line_that_is_looked_at_takes_no_quadratic_time(piece):
    """That would be 256 times a sixteenth's. The slack is for a pause of the garbage collector."""
    assert cpu_seconds(piece, SEGMENT_LIMIT) < 64 * cpu_seconds(piece, SEGMENT_LIMIT // 16) + 3


def peak_with_shapes(count):
    words = map("".join, itertools.product(string.ascii_lowercase, repeat=5))
    reader = GuessingReader()
    tracemalloc.start()
    for step in range(count // 200):
        junk = [f"{word} loss 1.5".encode() for word in itertools.islice(words, 200)]
        reader.add(1, [f"step {step} loss 0.{step + 1}".encode(), *junk])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    reader.update(final=True)
    assert reader.train_rows == count // 200
    assert sum(part.rows for part in reader.parts) == count + count // 200
    return peak


def test_more_shapes_take_no_more_memory_and_the_repeated_one_is_still_read(monkeypatch):
    monkeypatch.setattr(shapes, "MAX_SKELETONS", 400)
    assert peak_with_shapes(20_000) < 3 * peak_with_shapes(2000)


_WORDS = [
    "Epoch {}",
    "[{}/{}]",
    "step {}",
    "batch {}/{}",
    "loss {}",
    "val_loss: {}",
    "Test:",
    "Train",
    "acc={}%",
    "top{} {}",
    "{}:",
]
_WORDS += [
    "[rank{}]:",
    "eta {}:{}",
    "{}%|█| {}/{} [00:01<00:01]",
    "{}-{}-{} {}:{}:{}",
    "gpu_mem {}G",
    "name {}",
    "({})",
]
_NUMBERS = st.sampled_from(["0", "1", "2", "3", "10", "0.5", "0.25", "-1", "nan", "1e300", "2031"])


@settings(deadline=None, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    st.lists(st.lists(st.sampled_from(_WORDS), min_size=1, max_size=4).map(" ".join), min_size=1, max_size=4),
    st.data(),
)
def test_any_mix_of_a_logs_words_is_read_and_judged_without_an_error(read, templates, data):
    lines = data.draw(st.lists(st.sampled_from(templates), min_size=2, max_size=12))
    text = "\n".join(line.format(*(data.draw(_NUMBERS) for _ in range(line.count("{}")))) for line in lines)
    with warnings.catch_warnings():
        warnings.simplefilter("error", RuntimeWarning)
        warnings.filterwarnings("ignore", message=".*holds no records")
        log = read(text)
        if log.counts:
            assert len(list(log.records())) == len(log.to_pandas())
            log.check()
