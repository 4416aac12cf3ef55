"""The audit of photographs: words for where a model fails."""
