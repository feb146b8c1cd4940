# @package _global_
# A student to start from: give it a `teacher`. For photos it fine-tunes a backbone of 10 MB.
defaults:
  - pretrained

recipe_for_tables: base/small-dense

model: {backbone: mobilenetv4_conv_small}
augment: {flip: true, crop: 0.2, mixup: 0.4}
seeds: [0]
batch_size: 32
epochs: 8
min_steps: 500
max_steps: 20000
keep_epoch: last
