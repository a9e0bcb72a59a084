"""Counting that softmax attention cannot do, within one image and across a set."""
