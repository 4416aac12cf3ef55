"""How much the features of any model lean on a bias."""
