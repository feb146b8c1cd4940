name: logistic
_target_: steadfit.train.estimators.fit_logistic
c: 1.0
