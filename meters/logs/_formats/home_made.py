"""Rows of an unknown writer: the shared rule alone."""

from meters.logs._formats.base import Format, Item, is_row


class JsonRows(Format):
    name = "JSON rows"

    @classmethod
    def knows(cls, item: Item) -> bool:
        return is_row(item)


class CsvRows(JsonRows):
    name = "CSV"
