"""Update records while a run is under way: Arrow batches appended to one file."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

import pyarrow as pa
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
    }
)


def encode(records: Sequence[UpdateRecord]) -> bytes:
    if not records:
        return b""
    columns = dict(zip(UpdateRecord._fields, zip(*records, strict=True), strict=True))
    return bytes(pa.RecordBatch.from_pydict(columns, schema=SCHEMA).serialize())


def batches(journal: Path) -> Iterator[pa.RecordBatch]:
    """Yield the complete batches. A kill may have truncated the last one."""
    if journal.exists():
        with pa.OSFile(str(journal)) as file, suppress(pa.ArrowInvalid, OSError):
            for message in pa.ipc.MessageReader.open_stream(file):
                yield pa.ipc.read_record_batch(message, SCHEMA)


def attacks(journal: Path) -> set[str]:
    columns = (batch["attack"].drop_null().unique() for batch in batches(journal))
    return {name for column in columns for name in column.to_pylist()}


def to_parquet(journal: Path, target: Path) -> None:
    with replacing(target) as partial, pq.ParquetWriter(partial, SCHEMA) as writer:
        group: list[pa.RecordBatch] = []
        rows = 0
        for batch in batches(journal):
            group.append(batch)
            rows += len(batch)
            if rows >= ROW_GROUP:
                writer.write_table(pa.Table.from_batches(group))
                group, rows = [], 0
        writer.write_table(pa.Table.from_batches(group, SCHEMA))
