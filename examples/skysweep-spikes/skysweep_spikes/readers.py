"""Reading Arrow's IPC stream format."""

from collections.abc import Iterator, Sequence

import pyarrow as pa

from skysweep.plugins import TableFile


class ArrowFile(TableFile):
    suffixes = (".arrow",)

    def read_header(self) -> None:
        with self.open_stream() as file:
            self.column_names = pa.ipc.open_stream(file).schema.names

    def read_batches(self, names: Sequence[str], part: tuple[int, int] | None) -> Iterator[pa.Table]:
        with self.open_stream() as file:
            yield from (pa.table(batch.select(names)) for batch in pa.ipc.open_stream(file))

    def estimate_row_count(self) -> float:
        return self.path.stat().st_size / (8 * len(self.column_names))
