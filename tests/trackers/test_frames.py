from datetime import date, datetime, timedelta

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_array_equal

from eigenstream.trackers.validation import as_table, sample_as_table


@pytest.mark.parametrize("time", [datetime(2031, 3, 4, 10), date(2031, 3, 4), timedelta(1)])
def test_a_polars_time_column_is_refused(time):
    frame = pl.DataFrame({"when": [time] * 2, "a": [1.5, None]})
    with pytest.raises(ValueError, match=r"not numbers: \['when'\]"):
        as_table(frame)
    assert_array_equal(as_table(frame.drop("when"))[0], [[1.5], [np.nan]])


def test_pandas_na_among_objects_is_a_gap():
    assert_array_equal(as_table(np.array([[1.5, pd.NA, None]]))[0], [[1.5, np.nan, np.nan]])
    assert_array_equal(sample_as_table([pd.NA, 2])[0], [[np.nan, 2]])
