"""How biased a table is, and which of its columns give the class away."""

from rdbench_jax.auditing.table.audit import audit_table

__all__ = ["audit_table"]
