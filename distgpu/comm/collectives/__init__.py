"""The algorithms of the collectives, over any transport."""
