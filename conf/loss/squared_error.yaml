name: squared_error
_target_: steadfit.networks.losses.SquaredError
