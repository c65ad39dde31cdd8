"""The ways in which bytes travel between ranks, and the choice among them."""
