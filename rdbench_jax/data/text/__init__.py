"""Reading and tokenising texts."""
