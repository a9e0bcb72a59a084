# Every method on real photos. First: isvqa generate --data train.jsonl --output generated.csv
settings:
  recipe: recipes/on_photos.yaml
  train_file: train.jsonl
  test_file: test.jsonl
  extractor: detector
measures: [accuracy, lp_score, swapped, zeroed, count, color]
variants:
  plain: {}
  score regularization: {losses: score_regularization}
  … add: {losses: score_regularization, score_fusion: add}
  … concat: {losses: score_regularization, score_fusion: concat}
  … blind reference: {losses: score_regularization, score_reference: blind}
  scrubbing with zeros: {losses: scrubbing, scrubbing_fill: zeros}
  … BCE: {losses: scrubbing, scrubbing_fill: zeros, scrubbing_form: bce}
  RUBi: {losses: rubi}
  Learned-Mixin+H: {losses: learned_mixin}
  … entropy weight 0.36: {losses: learned_mixin, mixin_entropy_weight: 0.36}
  count regression: {losses: count_regression}
  count-aware: {count_aware: true}
  generated questions:
    pretraining: {train_file: generated.csv, num_train_epochs: 5}
  plain, on the grid: {extractor: grid}
  plain, on the grid and the detector: {extractor: grid+detector}
