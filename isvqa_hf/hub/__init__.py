"""Model cards, and the one way to the Hub."""
