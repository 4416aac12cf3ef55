"""What is measured of trained networks: predictions, scores, and the rules that choose by them."""
