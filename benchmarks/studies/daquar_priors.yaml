# BLIP under changing priors, with the photos apart. See docs/ablation.md.
settings:
  head_only: true
  train_file: changed_train.jsonl
  test_file: changed_test.jsonl
  validation_fraction: 0
  save_strategy: no
measures: [accuracy, lp_score, guessing]
variants:
  plain: {}
  corrected: {prior_correction: 1}
  trained on the usual priors: {train_file: train.jsonl}
  usual split, plain: {train_file: train.jsonl, test_file: test.jsonl}
  usual split, corrected: {train_file: train.jsonl, test_file: test.jsonl, prior_correction: 1}
