"""A checklist about a folder of photos: its questions, its label files and its table."""
