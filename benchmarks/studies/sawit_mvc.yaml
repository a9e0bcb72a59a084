# Counting fruit bunches across the sides of a tree. See docs/sets.md.
settings:
  train_file: train.csv
  validation_file: validation.csv
  test_file: test.csv
  region_store: labelled
measures: [count_error, accuracy]
variants:
  labelled boxes: {}
  … without matching: {count_across_views: false}
  detected boxes: {region_store: detected}
