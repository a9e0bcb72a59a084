"""Data files in, `Example`s out; prediction files both ways. Nothing here imports torch."""
