import pandas as pd


def assert_same_tables(expected, actual, names=None):
    assert names or expected.table_names == actual.table_names
    for name in names or expected.table_names:
        pd.testing.assert_frame_equal(
            expected.table(name).to_pandas(), actual.table(name).to_pandas(), check_exact=True
        )
