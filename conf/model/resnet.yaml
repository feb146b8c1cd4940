name: resnet
_target_: steadfit.networks.resnet.ResNet
channels: [16, 32, 64]
blocks: 1
activation: relu
batch_norm: true
shortcuts: true
