# accelerate launch recipes/finetune.py recipes/guo2019/counter_sr_mul.yaml \
#     --train_file T T --validation_file V V --image_root COCO --output_dir D
#
# Counter with score regularization (mul) on VQA 2.0, as in Guo et al. (2019).
# docs/recipes.md has the published figures, and what differs here.
backbone: counter
extractor: detector
hidden_size: 1024
max_count_regions: 10
counting_weight: 0  # The paper has the answer loss alone.
hidden_dropout_prob: 0.5
answer_dropout_prob: 0.5
text_encoder: sentence-transformers/all-MiniLM-L6-v2  # In place of 300-wide GloVe.
train_word_embeddings: true
max_answers: 3000
min_answer_count: 1

num_train_epochs: 100
per_device_train_batch_size: 256
learning_rate: 1.5e-3
lr_half_life: 50000
warmup_steps: 0
weight_decay: 0
label_smoothing_factor: 0
weight_averaging: false

losses: [score_regularization]
score_fusion: mul
score_reference: blind  # The paper's; the default is mismatched.
