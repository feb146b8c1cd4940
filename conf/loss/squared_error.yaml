name: squared_error
_target_: steadfit.models.losses.SquaredError
