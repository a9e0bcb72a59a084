# A 64-wide LXMERT. The settings were chosen on scenes drawn with seed 1.
text_encoder: none
language_layers: 1
cross_layers: 1
per_device_train_batch_size: 64
# Every row keeps its last weights: validation would favour the rows that follow the priors.
validation_fraction: 0
save_strategy: no
extractor: proposals
hidden_size: 64
hidden_dropout_prob: 0
answer_dropout_prob: 0
num_train_epochs: 10
questions_per_set: 4
learning_rate: 2e-3
label_smoothing_factor: 0
lr_scheduler_type: linear
weight_averaging: false
