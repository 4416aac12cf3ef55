"""The audits behind `python -m rdbench_jax.audit`. Import each from its own module."""
