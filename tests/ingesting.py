"""Ingesting small tables in the calling process."""

import pandas as pd

import skysweep


def ingest_files(inputs, directory, **options):
    return skysweep.ingest(inputs, directory / "store.zarr", overwrite=True, workers=1, **options)


def write_table(table, path, **options):
    """Write text as it is, a DataFrame by pandas, and any other table by astropy."""
    if isinstance(table, str):
        path.write_text(table, encoding="utf-8")
    elif not isinstance(table, pd.DataFrame):
        table.write(path, **options)
    elif path.suffix == ".parquet":
        table.to_parquet(path, **options)
    else:
        table.to_csv(path, index=False, **options)
    return path


def ingest_table(table, path, **options):
    return ingest_files(write_table(table, path), path.parent, **options)


def read_points(store, table="points", **options):
    return skysweep.query(store, table=table, **options).sort_values(["object_id", "time"], ignore_index=True)


def get_excluded_counts(store):
    return store.header["summary"]["rows_left_out"]
