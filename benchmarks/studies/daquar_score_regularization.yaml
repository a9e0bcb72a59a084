# Score regularization under changing priors, with the photos apart. See docs/ablation.md.
settings:
  recipe: recipes/on_photos.yaml
  extractor: grid
  train_file: changed_train.jsonl
  test_file: changed_test.jsonl
measures: [accuracy, lp_score, swapped]
variants:
  plain: {}
  score regularization: {losses: score_regularization}
  … without a scorer: {losses: score_regularization, score_fusion: none, score_weight: 3}
