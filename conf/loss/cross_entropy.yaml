name: cross_entropy
_target_: torch.nn.CrossEntropyLoss
label_smoothing: 0.0
