"""Binary formats: Parquet, NPY, recordings and workbooks."""
