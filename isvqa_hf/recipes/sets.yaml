# accelerate launch recipes/finetune.py recipes/sets.yaml --train_file T --output_dir D
#
# BLIP with a detector beside it, for sets whose questions name everyday objects. See docs/sets.md.
backbone: blip
detector: facebook/detr-resnet-50
head_only: true
