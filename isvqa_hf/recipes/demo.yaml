# The recipe of `isvqa demo`: a tiny LXMERT from random weights, so nothing is downloaded.
extractor: blobs
text_encoder: none
hidden_size: 64
language_layers: 1
cross_layers: 2
hidden_dropout_prob: 0
answer_dropout_prob: 0

num_train_epochs: 22  # Comparing two shapes is learnt late, and all at once.
per_device_train_batch_size: 128
questions_per_set: 4
learning_rate: 2e-3
weight_decay: 0.2
label_smoothing_factor: 0
lr_scheduler_type: linear
weight_averaging: false
logging_strategy: epoch
