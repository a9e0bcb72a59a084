# Questions about sets of real photos. See docs/sets.md.
settings:
  train_file: train.jsonl
  validation_file: validation.jsonl
  test_file: test.jsonl
measures:
  - accuracy
  - type=exists
  - type=same photo
  - type=which photo
  - type=count photos
  - type=count objects
  - guessing
variants:
  default: {}
  # These rows are all the labels that it gets, so it has no validation table.
  250 labels: {train_file: few.jsonl, validation_file: ~}
  sets.yaml: {recipe: sets.yaml}
