"""Writes tables.parquet with Apache Arrow, in two row groups, with a column of each kind."""

import datetime
import decimal
import io
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image


def png(shade: int) -> dict[str, object]:
    data = io.BytesIO()
    Image.new("L", (2, 2), shade).save(data, "png")
    return {"bytes": data.getvalue(), "path": None}


def main() -> None:
    columns = {
        "double": [1.5, -2.0, 0.25],
        "half": np.array([0.5, 1, -3], "f2"),
        "int": pa.array([-7, 0, 2], pa.int8()),
        "unsigned": pa.array([4_000_000_000, 1, 2], pa.uint32()),
        "bool": [True, False, True],
        "decimal": [decimal.Decimal(text) for text in ["-1.25", "10.50", "0.00"]],
        "gap": [1, None, 3],
        "kind": pa.array(["dog", "cat", "dog"]).dictionary_encode(),
        "ids": [[1, 2], [3, 4], [5, 6]],
        "ragged": [[1.0], [2.0, 3.0], []],
        "day": [datetime.date(2020, 1, day) for day in (1, 2, 3)],
        "image": [png(shade) for shade in (0, 255, 51)],
    }
    pq.write_table(pa.table(columns), Path(__file__).with_suffix(".parquet"), row_group_size=2, store_schema=False)


if __name__ == "__main__":
    main()
