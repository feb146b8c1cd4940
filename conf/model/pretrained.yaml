name: pretrained
_target_: steadfit.models.pretrained.Pretrained
backbone: resnet18.a1_in1k
freeze: false
dropout: 0.0
