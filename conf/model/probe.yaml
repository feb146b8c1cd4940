name: probe
_target_: steadfit.models.probe.Probe
backbone: vit_small_patch14_dinov2.lvd142m
c: auto
