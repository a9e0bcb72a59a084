# accelerate launch recipes/finetune.py recipes/guo2019/updown_sr_add.yaml \
#     --train_file T T --validation_file V V --image_root COCO --output_dir D
#
# Up-Down with score regularization (add) on VQA 2.0, as in Guo et al. (2019).
# docs/recipes.md has the published figures, and what differs here.
backbone: updown
extractor: detector
hidden_size: 512
hidden_dropout_prob: 0
answer_dropout_prob: 0
text_encoder: sentence-transformers/all-MiniLM-L6-v2  # In place of 300-wide GloVe.
train_word_embeddings: true
max_answers: 3000
min_answer_count: 1

num_train_epochs: 20
per_device_train_batch_size: 512
learning_rate: 1e-3
warmup_steps: 0
weight_decay: 0
label_smoothing_factor: 0
weight_averaging: false

losses: [score_regularization]
score_fusion: add
score_reference: blind  # The paper's; the default is mismatched.
