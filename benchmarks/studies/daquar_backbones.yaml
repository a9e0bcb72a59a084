# The backbones that read an extractor's regions. Shallow transformers cost what the others do.
settings:
  train_file: train.jsonl
  test_file: test.jsonl
seeds: [0]
measures: [accuracy, lp_score, swapped, zeroed, count, color]
variants:
  lxmert: {backbone: lxmert, language_layers: 1, cross_layers: 1}
  visualbert: {backbone: visualbert, language_layers: 1}
  strong: {backbone: strong}
  updown: {backbone: updown}
  counter: {backbone: counter}
  hme: {backbone: hme}
  question_lstm: {backbone: question_lstm}
  question_bert: {backbone: question_bert, language_layers: 1}
