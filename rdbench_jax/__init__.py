"""Measure data set bias, debias models and stress-test their features, in JAX."""

__version__ = "0.2.0"
