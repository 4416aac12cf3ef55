"""Reads tables as people save them: CSV, TSV, Parquet, Excel, CelebA's attributes and COCO.

Cells are text, and "" if empty. Whatever is left out or merged is logged as a warning.
"""

from rdbench_jax.tables._categories import categories, category_key, merge_spellings
from rdbench_jax.tables._header import UNNAMED
from rdbench_jax.tables._numbers import decimal_mark, numbers, parse_numbers
from rdbench_jax.tables._reading import Table, open_table, read_table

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
