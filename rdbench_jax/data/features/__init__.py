"""Features that a user's own model made, in a `.npz` file."""
