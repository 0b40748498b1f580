"""A CSV file to a file of another kind, every cell as text: pandas_file.py FILE OUT."""

import sys

import pandas as pd

path, out = sys.argv[1:]
table = pd.read_csv(path, dtype=str, keep_default_na=False)
if out.endswith(".parquet"):
    table.to_parquet(out, index=False)
elif out.endswith(".jsonl"):
    table.to_json(out, orient="records", lines=True, force_ascii=False)
else:
    table.to_csv(out, index=False)
