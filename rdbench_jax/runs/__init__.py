"""A run and its folder. `run.Run` owns both, and only `folder.Folder` knows the files."""
