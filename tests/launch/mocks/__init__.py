"""Programs that the tests put on the PATH. They keep their state under $MOCK_ROOT."""
