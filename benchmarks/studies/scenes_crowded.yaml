# The counting methods, on scenes of five to ten shapes whose cameras overlap.
settings:
  recipe: recipes/on_scenes.yaml
  train_file: crowded/train.csv
  test_file: crowded/test.csv
measures: [accuracy, lp_score, swapped, zeroed, count, color]
variants:
  plain: {}
  … three times the epochs: {num_train_epochs: 30, weight_decay: 0.2}
  count regression: {losses: count_regression}
  count-aware: {count_aware: true}
  … without the counting loss: {count_aware: true, counting_weight: 0}
  counting across views: {count_across_views: true}
