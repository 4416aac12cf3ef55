"""One file for each data set. A file that is here is found, and defines `SOURCE`."""
