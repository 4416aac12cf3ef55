"""What the shipped configs share, by kind of data."""
