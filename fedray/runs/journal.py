"""Update records while a run is under way: Arrow batches appended to one file."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import chain
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from fedray.core.records import UpdateRecord
from fedray.runs.files import replacing

ROW_GROUP = 100_000

SCHEMA = pa.schema(
    {
        "round": pa.int64(),
        "client": pa.int64(),
        "dispatched_round": pa.int64(),
        "dispatched_at": pa.float64(),
        "arrived_at": pa.float64(),
        "staleness": pa.int64(),
        "norm": pa.float64(),
        "loss": pa.float64(),
        "attack": pa.string(),
        "fell_back": pa.bool_(),
        "accepted": pa.bool_(),
        "rejected_by": pa.string(),
        "loss_curve": pa.list_(pa.float32()),
        "id": pa.int64(),
        "logged": pa.map_(pa.string(), pa.float64()),
    }
)
EARLIER_SCHEMA = pa.schema(list(SCHEMA)[:-2])
"""That of formats 1 and 2."""


def encode(records: Sequence[UpdateRecord]) -> bytes:
    if not records:
        return b""
    columns = dict(zip(UpdateRecord._fields, zip(*records, strict=True), strict=True))
    return bytes(pa.RecordBatch.from_pydict(columns, schema=SCHEMA).serialize())


def batches(journal: Path, schema: pa.Schema = SCHEMA) -> Iterator[pa.RecordBatch]:
    """Yield the complete batches. A kill may have truncated the last one."""
    if journal.exists():
        with pa.OSFile(str(journal)) as file, suppress(pa.ArrowInvalid, OSError):
            for message in pa.ipc.MessageReader.open_stream(file):
                yield pa.ipc.read_record_batch(message, schema)


def attacks(journal: Path) -> set[str]:
    columns = (batch["attack"].drop_null().unique() for batch in batches(journal))
    return {name for column in columns for name in column.to_pylist()}


def scores(journal: Path) -> pa.Table:
    """Each stage's `score`, and whether the update was attacked."""
    names = [name for name in _logged_names(journal) if name.endswith(".score")]
    parts = [table.select([*names, "attack"]) for table in _tables(journal, names)] if names else []
    return pa.concat_tables(parts) if parts else pa.table({"attack": []})


def to_table(journal: Path) -> pa.Table:
    return pa.concat_tables(_tables(journal, _logged_names(journal)))


def to_parquet(journal: Path, target: Path) -> None:
    tables = _tables(journal, _logged_names(journal))
    first = next(tables)
    with replacing(target) as partial, pq.ParquetWriter(partial, first.schema) as writer:
        for table in chain([first], tables):
            writer.write_table(table)


def _logged_names(journal: Path) -> list[str]:
    columns = (batch["logged"].keys.unique().to_pylist() for batch in batches(journal))
    return list(dict.fromkeys(chain.from_iterable(columns)))


def _tables(journal: Path, names: list[str]) -> Iterator[pa.Table]:
    """At least one, each a row group long, with a column for each of these logged names."""

    def widened(group: list[pa.RecordBatch]) -> pa.Table:
        table = pa.Table.from_batches(group, SCHEMA)
        for name in names:
            table = table.append_column(name, pc.map_lookup(table["logged"], name, "first"))
        return table.drop_columns("logged")

    group, rows = [], 0
    for batch in batches(journal):
        group.append(batch)
        if (rows := rows + len(batch)) >= ROW_GROUP:
            yield widened(group)
            group, rows = [], 0
    yield widened(group)
