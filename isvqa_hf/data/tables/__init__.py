"""Tables of questions, from any kind of file. A new kind is one file and one line here."""

from collections.abc import Callable
from pathlib import Path

from isvqa_hf.data.reading import ReadOptions
from isvqa_hf.data.tables.arrow import read_parquet
from isvqa_hf.data.tables.base import Table
from isvqa_hf.data.tables.delimited import read_delimited
from isvqa_hf.data.tables.json_rows import read_json_lines
from isvqa_hf.data.tables.xlsx import read_xlsx

TABLE_READERS: dict[str, Callable[[Path, ReadOptions], Table]] = {
    ".csv": read_delimited,
    ".tsv": read_delimited,
    ".txt": read_delimited,
    ".xlsx": read_xlsx,
    ".xlsm": read_xlsx,
    ".jsonl": read_json_lines,
    ".ndjson": read_json_lines,
    ".parquet": read_parquet,
}
