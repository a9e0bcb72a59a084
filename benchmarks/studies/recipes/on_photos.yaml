# A 128-wide LXMERT. The settings were chosen on photos held out of DAQUAR's training table.
text_encoder: none
language_layers: 1
cross_layers: 1
per_device_train_batch_size: 64
# Every row keeps its last weights: validation would favour the rows that follow the priors.
validation_fraction: 0
save_strategy: no
hidden_size: 128
learning_rate: 1e-3
