"""Sizes past which input is refused at once. docs/data.md states them for users."""

MAX_IMAGES_PER_SET = 64
MAX_MATCHED_BOXES = 500  # Of one set. Every pair of them is judged.
MAX_BOX_CLASSES = 10_000
MAX_PHOTO_PIXELS = 100_000_000
MAX_QUESTION_CHARACTERS = 100_000  # Each model cuts what is past its own context.
MAX_OPTIONS = 26  # One for each letter.
MAX_CHECKLIST_QUESTIONS = 500
MAX_JSON_DEPTH = 64
MAX_FILE_BYTES = 2_000_000_000
MAX_QUESTIONS = 10_000_000
MAX_STUDY_RUNS = 10_000
MAX_FEATURE_BYTES = 256_000_000  # Of one photo, in a file of imported features.
MAX_REQUEST_BYTES = 512_000_000  # To `isvqa serve`, as a form. Its files wait on the disk.
MAX_JSON_REQUEST_BYTES = 64_000_000  # As JSON, which waits in memory.
MAX_DECISION_BYTES = 8_000_000  # To `isvqa label`: the answers about one set.
