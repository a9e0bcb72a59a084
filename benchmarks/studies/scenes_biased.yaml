# The methods against language priors, on scenes whose wording gives most answers away.
settings:
  recipe: recipes/on_scenes.yaml
  train_file: biased/train.csv
  test_file: biased/test.csv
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
  # The same trainings, tested under reversed priors.
  plain, reversed: {test_file: reversed/test.csv}
  score regularization, reversed: {losses: score_regularization, test_file: reversed/test.csv}
  … add, reversed: {losses: score_regularization, score_fusion: add, test_file: reversed/test.csv}
  … concat, reversed: {losses: score_regularization, score_fusion: concat, test_file: reversed/test.csv}
  … blind reference, reversed: {losses: score_regularization, score_reference: blind, test_file: reversed/test.csv}
  scrubbing with zeros, reversed: {losses: scrubbing, scrubbing_fill: zeros, test_file: reversed/test.csv}
  … BCE, reversed: {losses: scrubbing, scrubbing_fill: zeros, scrubbing_form: bce, test_file: reversed/test.csv}
  RUBi, reversed: {losses: rubi, test_file: reversed/test.csv}
  Learned-Mixin+H, reversed: {losses: learned_mixin, test_file: reversed/test.csv}
  … entropy weight 0.36, reversed: {losses: learned_mixin, mixin_entropy_weight: 0.36, test_file: reversed/test.csv}
