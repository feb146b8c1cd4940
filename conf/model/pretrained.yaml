name: pretrained
_target_: steadfit.networks.pretrained.Pretrained
backbone: resnet18.a1_in1k
freeze: false
dropout: 0.0
