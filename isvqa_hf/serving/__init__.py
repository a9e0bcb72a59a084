"""The local page and endpoint of `isvqa serve`."""
