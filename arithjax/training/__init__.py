"""One seed's step, the ensemble that maps it over seeds, and the loop around them."""
