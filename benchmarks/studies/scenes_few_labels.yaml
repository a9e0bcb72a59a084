# Pre-training on generated questions, where only 100 of the scenes have questions.
settings:
  recipe: recipes/on_scenes.yaml
  train_file: plain/few.jsonl
  test_file: plain/test.csv
  num_train_epochs: 200
measures: [accuracy, lp_score, swapped, zeroed, count, color]
variants:
  plain: {}
  generated questions:
    pretraining: {train_file: plain/generated.csv, num_train_epochs: 5}
