"""Reads tables as people save them: CSV, TSV, Parquet, Excel, CelebA's attributes and COCO.

Cells are text, and "" if empty. Whatever is left out or merged is logged as a warning.
"""

from rdbench_jax.tables.header import UNNAMED
from rdbench_jax.tables.numerals import decimal_mark, numbers, parse_numbers
from rdbench_jax.tables.reading import Table, open_table, read_table
from rdbench_jax.tables.spellings import categories, category_key, merge_spellings

__all__ = [
    "UNNAMED",
    "Table",
    "categories",
    "category_key",
    "decimal_mark",
    "merge_spellings",
    "numbers",
    "open_table",
    "parse_numbers",
    "read_table",
]
