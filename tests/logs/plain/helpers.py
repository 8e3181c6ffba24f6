"""Writes logs for the tests of plain text, and looks into what was read."""

from meters.logs._read.reader import LogReader
from meters.logs._table.store import RecordStore


def column(log, kind, key):
    return [record[key] for record in log._dicts(kind) if key in record]


def by_epoch(*templates, epochs=(1, 2, 3)):
    """Each template for each epoch `e`. `t`, `v` and `a` go through `TRAIN`, `VAL` and `ACC`."""
    return "".join(
        template.format(e=epoch, t=f"{0.9 - index / 10:.2f}", v=f"{0.95 - index / 10:.2f}", a=61 + index)
        + "\n"
        for index, epoch in enumerate(epochs)
        for template in templates
    )


TRAIN, VAL, ACC = [0.9, 0.8, 0.7], [0.95, 0.85, 0.75], [61, 62, 63]


def records_from(reader: LogReader, *, final):
    store = RecordStore()
    for chunk in reader.read(final=final):
        store.add(0, chunk, reader.add_problem)
    return list(store.records(list(store.counts)))
