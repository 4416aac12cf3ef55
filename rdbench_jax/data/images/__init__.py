"""Reading, checking, caching and changing images."""
