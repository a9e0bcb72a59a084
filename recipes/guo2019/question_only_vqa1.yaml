# accelerate launch recipes/finetune.py recipes/guo2019/question_only_vqa1.yaml \
#     --train_file T T --validation_file V V --output_dir D
#
# Question-only on VQA 1.0, as in Guo et al. (2019). It needs no photos.
# docs/recipes.md has the published figures, and what differs here.
backbone: question_lstm
hidden_size: 1024
hidden_dropout_prob: 0.5
answer_dropout_prob: 0.5
text_encoder: sentence-transformers/all-MiniLM-L6-v2  # In place of 300-wide GloVe.
train_word_embeddings: true
max_answers: 3000
min_answer_count: 1

num_train_epochs: 100
per_device_train_batch_size: 128
learning_rate: 1e-3
lr_half_life: 37800  # A factor of 0.4 every 50,000 steps.
max_grad_norm: 0.5
warmup_steps: 0
weight_decay: 0
label_smoothing_factor: 0
weight_averaging: false
