"""The Python calls that choose between our models and chat models."""
