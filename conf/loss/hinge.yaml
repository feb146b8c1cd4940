name: hinge
_target_: torch.nn.MultiMarginLoss
margin: 1.0
