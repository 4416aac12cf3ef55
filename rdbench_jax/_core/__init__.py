"""What every room uses: array checks, config fields and their ranges, and escaping."""
